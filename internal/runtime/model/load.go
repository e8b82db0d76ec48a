package model

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/kerf/kerf/internal/runtime/safetensors"
	"github.com/kerf/kerf/internal/vec"
)

const (
	embeddingTensor = "model.embed_tokens.weight"
	normTensor      = "model.norm.weight"
	headTensor      = "lm_head.weight"
)

func attentionNormTensor(layer int) string {
	return fmt.Sprintf("model.layers.%d.input_layernorm.weight", layer)
}

func mlpNormTensor(layer int) string {
	return fmt.Sprintf("model.layers.%d.post_attention_layernorm.weight", layer)
}

func weightTensor(at Place) string { return at.Path() + ".weight" }

func coreTensor(at Place, core int) string { return fmt.Sprintf("%s.cores.%d", at.Path(), core) }

var dtypes = map[safetensors.DType]DType{safetensors.F32: F32, safetensors.F16: F16, safetensors.BF16: BF16}

// Load finds shape's tensors in a checkpoint. Nothing is copied, so the weights
// are valid until the checkpoint is closed.
func Load(shape *Shape, checkpoint *safetensors.Checkpoint) (*Weights, error) {
	arch, err := findArchitecture([]string{shape.Architecture})
	if err != nil {
		return nil, err
	}
	l := newLoader(shape, checkpoint)
	weights := shape.addTrains(arch.weights(shape, l.matrix), l.core)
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
	// coded has the type of each tensor of codes.
	coded map[string]DType
	err   error
}

func newLoader(shape *Shape, checkpoint *safetensors.Checkpoint) *loader {
	l := &loader{checkpoint: checkpoint, used: map[string]bool{}, coded: map[string]DType{}}
	for layer := range shape.Layers {
		for module := range Modules {
			name := weightTensor(Place{layer, module})
			if shape.Replaced(layer, module) {
				tensor, _ := checkpoint.Tensor(name)
				l.used[name] = len(tensor.Data) == 0
			} else if shape.Stored != "" {
				l.coded[name] = vec.StoredType(StoredBits(shape.Stored))
			}
		}
	}
	return l
}

func (l *loader) matrix(name string, dims ...int) Matrix {
	if dtype, coded := l.coded[name]; coded {
		m := newMatrix(dims, dtype, nil)
		m.Data = l.tensor(name, codeDims(m), safetensors.U8).Data
		return m
	}
	tensor := l.tensor(name, dims, safetensors.F32, safetensors.F16, safetensors.BF16)
	return newMatrix(dims, dtypes[tensor.DType], tensor.Data)
}

func (l *loader) core(at Place, core int, dims []int) Matrix {
	return l.matrix(coreTensor(at, core), dims...)
}

func (l *loader) tensor(name string, dims []int, types ...safetensors.DType) safetensors.Tensor {
	l.used[name] = true
	tensor, found := l.checkpoint.Tensor(name)
	switch {
	case l.err != nil:
	case !found:
		l.err = fmt.Errorf("tensor %s is missing", name)
	case !slices.Contains(types, tensor.DType):
		l.err = fmt.Errorf("tensor %s is %s, and the config implies one of %v", name, tensor.DType, types)
	case !slices.Equal(tensor.Shape, dims):
		l.err = fmt.Errorf("tensor %s has shape %v, and the config implies %v", name, tensor.Shape, dims)
	}
	return tensor
}

// codeDims returns the shape of a stored matrix's bytes.
func codeDims(m Matrix) []int { return []int{m.Rows, vec.Groups(m.Cols), m.DType.GroupBytes()} }

// newMatrix gives a vector one row, and any other tensor a row for each place in its first dimension.
func newMatrix(dims []int, dtype DType, data []byte) Matrix {
	if len(dims) == 1 {
		return Matrix{Rows: 1, Cols: dims[0], DType: dtype, Data: data}
	}
	m := Matrix{Rows: dims[0], Cols: 1, DType: dtype, Data: data}
	for _, dim := range dims[1:] {
		m.Cols *= dim
	}
	return m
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
