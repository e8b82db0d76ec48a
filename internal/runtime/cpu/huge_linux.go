package cpu

import "golang.org/x/sys/unix"

// preferHugePages spares a pass over the data most of its page-table walks.
func preferHugePages(data []byte) {
	_ = unix.Madvise(data, unix.MADV_HUGEPAGE) // only advice: small pages work too
}
