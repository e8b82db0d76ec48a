//go:build !amd64

package vec

// Native returns the fastest loops that this processor runs.
func Native() Ops { return Portable{} }
