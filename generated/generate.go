package generated

// Every other file in this folder is the compiler's output for the specs in ../spec.
//go:generate go run ../internal/gen/build/generate
