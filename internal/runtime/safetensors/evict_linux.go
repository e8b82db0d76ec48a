package safetensors

import "golang.org/x/sys/unix"

// Evict takes what has been read out of the process's resident memory. The
// tensors stay valid, and come back from the system's cache as they are used.
func (c *Checkpoint) Evict() {
	for _, mapping := range c.mappings {
		_ = unix.Madvise(mapping, unix.MADV_DONTNEED) // only advice: the system can reclaim them anyway
	}
}
