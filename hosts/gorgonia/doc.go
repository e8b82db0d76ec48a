// Package gorgonia lets Kerf's bindings launch on the context, stream and memory of gorgonia.org/cu.
//
// It is empty without the build tag gorgonia, because that package needs cgo and the headers of
// CUDA 12, and ends any program that imports it on a machine with no GPU.
package gorgonia
