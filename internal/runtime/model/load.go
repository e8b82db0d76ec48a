package model

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/kerf/kerf/internal/runtime/safetensors"
	"github.com/kerf/kerf/internal/vec"
)

var dtypes = map[safetensors.DType]DType{safetensors.F32: F32, safetensors.F16: F16, safetensors.BF16: BF16}

// FloatType returns the type of a tensor's elements, if they are floats that a back end reads.
func FloatType(stored safetensors.DType) (DType, bool) {
	dtype, known := dtypes[stored]
	return dtype, known
}

// Load finds shape's tensors in a checkpoint. Only gains with an offset or a factor are copied, so the
// weights are valid until the checkpoint is closed. Experts that are stored transposed are views.
func Load(shape *Shape, checkpoint *safetensors.Checkpoint) (*Weights, error) {
	if _, err := findArchitecture([]string{shape.Architecture}); err != nil {
		return nil, err
	}
	l := newLoader(shape, checkpoint)
	weights := shape.build(l.load)
	if l.err == nil && shape.TiedHead {
		l.err = l.checkTied(weights.Embedding)
	}
	if l.err == nil {
		l.err = l.checkAllUsed()
	}
	if errors.Is(l.err, errNotSupported) {
		return nil, l.err
	}
	if l.err != nil {
		return nil, fmt.Errorf("the checkpoint does not match %s: %w", ConfigFile, l.err)
	}
	weights.checkpoint = checkpoint
	return weights, nil
}

// loader hands out tensors and keeps the first error.
type loader struct {
	shape      *Shape
	checkpoint *safetensors.Checkpoint
	// names has the prefix of this checkpoint.
	names naming
	used  map[string]bool
	err   error
}

func newLoader(shape *Shape, checkpoint *safetensors.Checkpoint) *loader {
	l := &loader{shape: shape, checkpoint: checkpoint, names: shape.naming(), used: map[string]bool{}}
	if i := slices.IndexFunc(prefixes, func(prefix string) bool { return l.has(withPrefix(embeddingTensor, prefix)) }); i >= 0 {
		l.names.prefix = prefixes[i]
	}
	for at := range shape.AllTrains() {
		name := l.find(shape.Path(at.Layer, at.Module) + ".weight")
		tensor, _ := checkpoint.Tensor(name)
		l.used[name] = len(tensor.Data) == 0
	}
	return l
}

func (l *loader) has(name string) bool {
	_, found := l.checkpoint.Tensor(name)
	return found
}

func (l *loader) inEightBits(name string) bool {
	tensor, _ := l.checkpoint.Tensor(name)
	return tensor.DType == safetensors.E4M3 || tensor.DType == safetensors.I8
}

// find returns the checkpoint's name for one of Kerf's.
func (l *loader) find(name string) string {
	name = withPrefix(name, l.names.prefix)
	if alias := strings.Replace(name, l.names.aliases[0], l.names.aliases[1], 1); l.has(alias) {
		return alias
	}
	return name
}

func (l *loader) load(t slot) Matrix {
	switch {
	case l.err != nil:
		return Matrix{}
	case t.role == projection:
		return l.projection(t)
	case t.role == table && l.inEightBits(l.find(t.name)):
		l.err = unsupported("tensor "+l.find(t.name), "in 8 bits", "the output projection, embeddings and routers in floats")
	}
	m := l.floats(l.find(t.name), t.dims)
	if l.err == nil && t.adjusted() {
		return mapped(m, func(stored float32) float32 { return t.offset + t.factor*stored })
	}
	return m
}

// projection returns the matrix of a module or of an expert. Every one comes through here.
func (l *loader) projection(t slot) Matrix {
	name := l.find(t.name)
	switch {
	case t.stack != nil && l.has(l.find(t.stack.name)):
		return l.stacked(t)
	case l.shape.Quantization.covers(&t):
		return l.scaled(t, name)
	case l.shape.Stored != "":
		m := newMatrix(t.dims, vec.StoredType(StoredBits(l.shape.Stored)), nil)
		m.Data = l.tensor(name, codeDims(m), safetensors.U8).Data
		return m
	}
	return l.floats(name, t.dims)
}

func (l *loader) floats(name string, dims []int) Matrix {
	tensor := l.tensor(name, dims, safetensors.F32, safetensors.F16, safetensors.BF16)
	return newMatrix(dims, dtypes[tensor.DType], tensor.Data)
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

// adjusted reports whether the values that multiply differ from those stored.
func (t *slot) adjusted() bool { return t.role == gain && (t.offset != 0 || t.factor != 1) }

// mapped returns an F32 vector with a function of each value.
func mapped(m Matrix, f func(float32) float32) Matrix {
	values := make([]float32, m.Cols)
	vec.Widen(values, m.Data, m.DType)
	m.DType, m.Data = F32, nil
	for _, v := range values {
		m.Data = binary.LittleEndian.AppendUint32(m.Data, math.Float32bits(f(v)))
	}
	return m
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
	name := l.find(headTensor)
	l.used[name] = true
	if head, found := l.checkpoint.Tensor(name); found && !bytes.Equal(head.Data, embedding.Data) {
		return fmt.Errorf("tie_word_embeddings is true, yet tensor %s differs from the embedding; set it to false", name)
	}
	return nil
}

// checkAllUsed refuses decoder tensors that would be silently ignored, such as biases and further layers.
func (l *loader) checkAllUsed() error {
	for _, name := range l.checkpoint.Names() {
		inDecoder := strings.HasPrefix(name, l.names.prefix) || strings.HasPrefix(PlainName(name), "lm_head.")
		if inDecoder && !l.used[name] && !l.shape.spare(PlainName(name)) {
			return fmt.Errorf("it holds tensor %q, for which the config has no place", name)
		}
	}
	return nil
}

// spare reports whether published checkpoints have a tensor that transformers does not read either: RoPE's
// frequencies, layers that guess further tokens, and the keys and values of a layer that borrows them.
func (s *Shape) spare(name string) bool {
	var layer uint
	var rest string
	switch _, err := fmt.Sscanf(name, "model.layers.%d.%s", &layer, &rest); {
	case strings.HasSuffix(name, ".rotary_emb.inv_freq"):
		return true
	case err != nil || layer >= 2*maxLayers:
		return false
	case int(layer) >= s.Layers:
		return int(layer)-s.Layers < s.Parts.DraftLayers
	}
	return s.Block(int(layer)).Borrows && (strings.HasPrefix(rest, "self_attn.k_") || strings.HasPrefix(rest, "self_attn.v_"))
}
