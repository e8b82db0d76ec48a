package model

import (
	"bytes"
	"encoding/binary"
	"math"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/runtime/safetensors"
)

type tensors = map[string]safetensors.Tensor

func zeros(dtype safetensors.DType, width int, dims ...int) safetensors.Tensor {
	for _, dim := range dims {
		width *= dim
	}
	return safetensors.Tensor{DType: dtype, Shape: dims, Data: make([]byte, width)}
}

// save writes a checkpoint whose tensors each begin with their own name.
func save(t *testing.T, shape *Shape, edit func(tensors)) *safetensors.Checkpoint {
	t.Helper()
	all := tensors{}
	shape.build(func(t slot) Matrix {
		all[t.name] = zeros(safetensors.F16, 2, t.dims...)
		copy(all[t.name].Data, t.name)
		return Matrix{}
	})
	edit(all)
	dir := t.TempDir()
	if err := safetensors.Write(filepath.Join(dir, safetensors.SingleFile), all); err != nil {
		t.Fatal(err)
	}
	checkpoint, err := safetensors.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = checkpoint.Close() })
	return checkpoint
}

func TestLoadMapsTensorsWithoutCopying(t *testing.T) {
	shape := mustRead(t, `"num_key_value_heads": 2, "head_dim": 8`, "").Shape
	checkpoint := save(t, shape, func(all tensors) {
		all["model.layers.0.self_attn.rotary_emb.inv_freq"] = zeros(safetensors.F32, 4, 4)
	})
	w, err := Load(shape, checkpoint)
	if err != nil {
		t.Fatal(err)
	}
	layer := w.Layers[1]
	for _, c := range []struct {
		name       string
		got        Matrix
		rows, cols int
	}{
		{"model.embed_tokens", w.Embedding, 50, 64},
		{"model.layers.1.input_layernorm", layer.AttentionNorm, 1, 64},
		{"model.layers.1.self_attn.q_proj", layer.Query, 32, 64},
		{"model.layers.1.self_attn.k_proj", layer.Key, 16, 64},
		{"model.layers.1.self_attn.v_proj", layer.Value, 16, 64},
		{"model.layers.1.self_attn.o_proj", layer.Output, 64, 32},
		{"model.layers.1.post_attention_layernorm", layer.MLPNorm, 1, 64},
		{"model.layers.1.mlp.gate_proj", layer.Gate, 96, 64},
		{"model.layers.1.mlp.up_proj", layer.Up, 96, 64},
		{"model.layers.1.mlp.down_proj", layer.Down, 64, 96},
		{"model.norm", w.Norm, 1, 64},
		{"lm_head", w.Head, 50, 64},
	} {
		tensor, found := checkpoint.Tensor(c.name + ".weight")
		if !found || &tensor.Data[0] != &c.got.Data[0] || c.got.Rows != c.rows || c.got.Cols != c.cols || c.got.DType != F16 {
			t.Errorf("%s is not mapped in place as %d×%d", c.name, c.rows, c.cols)
		}
	}
}

func TestLoadTiesTheHead(t *testing.T) {
	shape := mustRead(t, `"tie_word_embeddings": true`, "").Shape
	for _, edit := range []func(tensors){func(tensors) {}, func(all tensors) { all[headTensor] = all[embeddingTensor] }} {
		w, err := Load(shape, save(t, shape, edit))
		if err != nil || &w.Head.Data[0] != &w.Embedding.Data[0] {
			t.Errorf("the head is not the embedding: %v", err)
		}
	}
}

func TestLoadRefusesAMismatch(t *testing.T) {
	shape := mustRead(t, `"tie_word_embeddings": true`, "").Shape
	const norm = "model.norm.weight"
	vector := zeros(safetensors.F16, 2, 64)
	for want, edit := range map[string]func(tensors){
		"tensor model.norm.weight is missing":         func(all tensors) { delete(all, norm) },
		"has shape [65], and the config implies [64]": func(all tensors) { all[norm] = zeros(safetensors.F16, 2, 65) },
		"tensor model.norm.weight is I8":              func(all tensors) { all[norm] = zeros("I8", 1, 64) },
		"model.layers.2.input_layernorm.weight":       func(all tensors) { all["model.layers.2.input_layernorm.weight"] = vector },
		"model.layers.0.self_attn.q_proj.bias":        func(all tensors) { all["model.layers.0.self_attn.q_proj.bias"] = vector },
		"tie_word_embeddings is true":                 func(all tensors) { all[headTensor] = zeros(safetensors.F16, 2, 50, 64) },
	} {
		_, err := Load(shape, save(t, shape, edit))
		expectError(t, err, want)
	}
}

func moments(m Matrix) (mean, deviation float64) {
	count := float64(m.Rows * m.Cols)
	for i := range m.Rows * m.Cols {
		x := float64(half.FromBF16(binary.LittleEndian.Uint16(m.Data[2*i:])))
		mean, deviation = mean+x/count, deviation+x*x/count
	}
	return mean, math.Sqrt(deviation - mean*mean)
}

func TestRandom(t *testing.T) {
	shape := mustRead(t, "", "").Shape
	w := Random(shape, 1)
	if !reflect.DeepEqual(w, Random(shape, 1)) || reflect.DeepEqual(w, Random(shape, 2)) {
		t.Error("the weights are not a function of the seed")
	}
	if bytes.Equal(w.Layers[0].Gate.Data, w.Layers[0].Up.Data) || bytes.Equal(w.Layers[0].Up.Data, w.Layers[1].Up.Data) {
		t.Error("two matrices are the same")
	}
	if mean, deviation := moments(w.Layers[1].Down); math.Abs(mean) > 0.01 || math.Abs(deviation-0.125) > 0.01 {
		t.Errorf("a matrix has mean %v and deviation %v, want 0 and 1/8", mean, deviation)
	}
	if mean, _ := moments(w.Norm); math.Abs(mean-1) > 0.05 {
		t.Errorf("a norm has mean %v", mean)
	}
	if got := RandomBytes(Llama8B()); got > 1<<30 {
		t.Errorf("the 8B shape takes %d bytes", got)
	}
}
