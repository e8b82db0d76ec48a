//go:build !linux

package vmem

// PreferHugePages does nothing on this system.
func PreferHugePages([]byte) {}

// Evict does nothing on this system.
func Evict([]byte) {}
