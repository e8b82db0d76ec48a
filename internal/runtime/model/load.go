package model

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/kerf/kerf/internal/runtime/safetensors"
)

const (
	embeddingTensor = "model.embed_tokens.weight"
	headTensor      = "lm_head.weight"
)

var dtypes = map[safetensors.DType]DType{safetensors.F32: F32, safetensors.F16: F16, safetensors.BF16: BF16}

// Load finds shape's tensors in a checkpoint. Nothing is copied, so the weights
// are valid until the checkpoint is closed.
func Load(shape *Shape, checkpoint *safetensors.Checkpoint) (*Weights, error) {
	arch, err := findArchitecture([]string{shape.Architecture})
	if err != nil {
		return nil, err
	}
	l := loader{checkpoint: checkpoint, used: map[string]bool{}}
	weights := arch.weights(shape, l.matrix)
	if l.err == nil && shape.TiedHead {
		l.err = l.checkTied(weights.Embedding)
	}
	if l.err == nil {
		l.err = l.checkAllUsed()
	}
	if l.err != nil {
		return nil, fmt.Errorf("the checkpoint does not match %s: %w", ConfigFile, l.err)
	}
	weights.checkpoint = checkpoint
	return weights, nil
}

// loader hands out tensors and keeps the first error.
type loader struct {
	checkpoint *safetensors.Checkpoint
	used       map[string]bool
	err        error
}

func (l *loader) matrix(name string, dims ...int) Matrix {
	if l.err != nil {
		return Matrix{}
	}
	l.used[name] = true
	tensor, found := l.checkpoint.Tensor(name)
	dtype, supported := dtypes[tensor.DType]
	switch {
	case !found:
		l.err = fmt.Errorf("tensor %s is missing", name)
	case !supported:
		l.err = fmt.Errorf("tensor %s is %s, and Kerf reads F32, F16 and BF16", name, tensor.DType)
	case !slices.Equal(tensor.Shape, dims):
		l.err = fmt.Errorf("tensor %s has shape %v, and the config implies %v", name, tensor.Shape, dims)
	}
	return newMatrix(dims, dtype, tensor.Data)
}

// newMatrix gives a vector one row.
func newMatrix(dims []int, dtype DType, data []byte) Matrix {
	if len(dims) == 1 {
		return Matrix{Rows: 1, Cols: dims[0], DType: dtype, Data: data}
	}
	return Matrix{Rows: dims[0], Cols: dims[1], DType: dtype, Data: data}
}

// checkTied allows a tied head to be saved as a copy of the embedding.
func (l *loader) checkTied(embedding Matrix) error {
	l.used[headTensor] = true
	if head, found := l.checkpoint.Tensor(headTensor); found && !bytes.Equal(head.Data, embedding.Data) {
		return fmt.Errorf("tie_word_embeddings is true, yet tensor %s differs from the embedding; set it to false", headTensor)
	}
	return nil
}

// checkAllUsed refuses decoder tensors that would be silently ignored, such as
// biases and further layers. Older checkpoints store RoPE's frequencies, which
// the config also gives.
func (l *loader) checkAllUsed() error {
	for _, name := range l.checkpoint.Names() {
		inDecoder := strings.HasPrefix(name, "model.") || strings.HasPrefix(name, "lm_head.")
		if inDecoder && !l.used[name] && !strings.HasSuffix(name, ".rotary_emb.inv_freq") {
			return fmt.Errorf("it holds tensor %q, for which the config has no place", name)
		}
	}
	return nil
}
