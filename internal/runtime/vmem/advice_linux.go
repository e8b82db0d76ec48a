package vmem

import "golang.org/x/sys/unix"

// PreferHugePages spares a pass over a mapping most of its page-table walks. A
// file gets them where it is not cached yet, if its file system has them.
func PreferHugePages(mapping []byte) { _ = unix.Madvise(mapping, unix.MADV_HUGEPAGE) }

// Evict takes a read-only file's mapping out of the process's resident memory.
// Its pages come back from the system's cache as they are used.
func Evict(mapping []byte) { _ = unix.Madvise(mapping, unix.MADV_DONTNEED) }
