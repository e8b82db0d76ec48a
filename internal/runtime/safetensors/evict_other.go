//go:build !linux

package safetensors

// Evict does nothing on this system.
func (*Checkpoint) Evict() {}
