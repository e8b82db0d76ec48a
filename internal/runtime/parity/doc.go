// Package parity holds only tests. They run the checkpoints in testdata on every
// device, and compare the logits with those of transformers.
package parity
