// Package generated holds the shipped kernels. Every other file in its folder
// is the compiler's output for the specs in ../spec.
package generated

//go:generate go run ../internal/gen/build/generate
