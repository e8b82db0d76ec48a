package adapter

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/safetensors"
	"github.com/kerf/kerf/internal/vec"
)

const (
	queryDown = wrapperPrefix + "model.layers.1.self_attn.q_proj.lora_A.weight"
	savedHead = wrapperPrefix + "lm_head.base_layer.weight"
)

func TestModulesRanksAndScalesArePEFTs(t *testing.T) {
	shape := llama(t).Shape
	for _, want := range ReadExpected(t).Selections {
		c, err := parseConfig(want.Config)
		Must(t, err)
		shape.TiedHead = want.Tied
		targets, err := c.choose(shape)
		Must(t, err)
		got := map[string][2]float32{}
		for _, target := range targets {
			got[target.name] = [2]float32{float32(target.rank), target.scale}
		}
		if !maps.Equal(got, want.Pairs) {
			t.Errorf("%s: got %v, want %v", want.Config, got, want.Pairs)
		}
	}
}

func (s scratch) refused(base Base, want string) {
	s.t.Helper()
	if _, err := Read(s.Folder, base, 32); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), s.Path) {
		s.t.Errorf("got %v, want %q and no path", err, want)
	}
}

func TestConfigsAreRefusedByName(t *testing.T) {
	base, s := llama(t), copyOf(t, "rslora")
	config := string(s.bytes(ConfigFile))
	for fields, want := range map[string]string{
		`"use_dora": true`:                       "DoRA",
		`"bias": "lora_only"`:                    `bias is "lora_only"`,
		`"lora_bias": true`:                      "lora_bias",
		`"modules_to_save": ["lm_head"]`:         "modules_to_save",
		`"layer_replication": [[0, 1]]`:          "layer_replication",
		`"trainable_token_indices": [0]`:         "trainable_token_indices",
		`"alora_invocation_tokens": [1]`:         "aLoRA",
		`"use_qalora": true`:                     "QALoRA",
		`"target_parameters": ["w"]`:             "target_parameters",
		`"peft_type": "IA3"`:                     "IA3",
		`"peft_type": null`:                      "peft_type",
		`"task_type": "SEQ_CLS"`:                 "SEQ_CLS",
		`"next_years": 0`:                        "next_years",
		`"init_lora_weights": "pissa_niter_4"`:   "pissa_niter_4",
		`"init_lora_weights": "OLoRA"`:           `"OLoRA"`,
		`"init_lora_weights": "loftq"`:           `"loftq"`,
		`"r": "9"`:                               "r must be a number",
		`"r": 0`:                                 "from 1 to 256",
		`"r": 8.5`:                               "whole number",
		`"r": 33`:                                "--max-lora-rank is 32",
		`"r": 8`:                                 "give it rank 8",
		`"lora_alpha": 1e300`:                    "too large",
		`"alpha_pattern": {"q_proj": null}`:      "alpha_pattern must be",
		`"rank_pattern": {"(": 1}`:               "not a valid regular expression",
		`"exclude_modules": "(.*?.*?)*(.*)*\\!"`: "too long",
		`"target_modules": ["qkv_proj"]`:         "selects none",
		`"target_modules": ["q_proj"]`:           "v_proj.lora_A.weight\" (2 in all)",
		`"layers_to_transform": [0, 1]`:          "layers.0.self_attn.q_proj.lora_A.weight is missing",
		`"r": 9,`:                                "not valid JSON",
	} {
		s.write(ConfigFile, config)
		s.set(fields).refused(base, want)
	}
	for text, want := range map[string]string{"": "line 1", "[]": "JSON object", "null": "JSON object", strings.Repeat(" ", maxConfigBytes+1): "limit"} {
		s.write(ConfigFile, text)
		s.refused(base, want)
	}
}

func TestTensorsThatDoNotFitAreRefused(t *testing.T) {
	base := llama(t)
	for want, change := range map[string]func(tensors){
		"not finite": func(f tensors) {
			binary.LittleEndian.PutUint32(f[queryDown].Data[40:], math.Float32bits(float32(math.NaN())))
		},
		"I32": func(f tensors) {
			f[queryDown] = safetensors.Tensor{DType: "I32", Shape: []int{9, 64}, Data: f[queryDown].Data}
		},
		"must have [9 64]; the adapter may be for another": func(f tensors) {
			f[queryDown] = safetensors.Tensor{DType: safetensors.F16, Shape: []int{9, 128}, Data: f[queryDown].Data}
		},
		"lora_magnitude_vector": func(f tensors) { f["q_proj.lora_magnitude_vector"] = f[queryDown] },
	} {
		copyOf(t, "rslora").edit(change).refused(base, want)
	}
	copyOf(t, "ends").edit(func(f tensors) { f[savedHead].Data[1000] ^= 1 }).refused(base, "differs from the model's")
	copyOf(t, "ends").edit(func(f tensors) {
		f[savedHead] = safetensors.Tensor{DType: safetensors.BF16, Shape: []int{97, 64}, Data: make([]byte, 97*64*2)}
	}).refused(base, "resized vocabulary")

	s := copyOf(t, "all")
	path := filepath.Join(s.Path, TensorsFile)
	for size, want := range map[int64]string{3: "truncated", 1 << 30: "larger than the limit"} {
		Must(t, os.Truncate(path, size))
		s.refused(base, want)
	}
	Must(t, os.Rename(path, filepath.Join(s.Path, pickleFile)))
	s.refused(base, "pickle")
	if _, err := Read(Folder{Path: t.TempDir()}, base, 8); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an empty folder gives %v", err)
	}
}

func TestTheDigestCoversWhatChangesTheResult(t *testing.T) {
	base := llama(t)
	digestOf := func(s scratch) Digest {
		t.Helper()
		content, err := Read(s.Folder, base, 8)
		Must(t, err)
		return content.Digest
	}
	want := digestOf(copyOf(t, "ends"))
	windows := copyOf(t, "ends")
	windows.write(ConfigFile, "\ufeff"+strings.ReplaceAll(string(windows.bytes(ConfigFile)), "\n", "\r\n"))
	for name, same := range map[string]scratch{
		"BOM and CRLF":    windows,
		"harmless fields": copyOf(t, "ends").set(`"lora_dropout": 0.1, "next_years": { }, "init_lora_weights": "gaussian", "r": 3.0`),
		"no prefix": copyOf(t, "ends").edit(func(f tensors) {
			for name, tensor := range maps.Clone(f) {
				delete(f, name)
				f[strings.TrimPrefix(name, wrapperPrefix)] = tensor
			}
		}),
		"a float32 head": copyOf(t, "ends").edit(func(f tensors) {
			values := make([]float32, 96*64)
			vec.Widen(values, f[savedHead].Data, vec.BF16)
			data, err := binary.Append(nil, binary.LittleEndian, values)
			Must(t, err)
			f[savedHead] = safetensors.Tensor{DType: safetensors.F32, Shape: []int{96, 64}, Data: data}
		}),
	} {
		if digestOf(same) != want {
			t.Errorf("%s changes the digest", name)
		}
	}
	for name, other := range map[string]scratch{
		"alpha":   copyOf(t, "ends").set(`"alpha_pattern": {"lm_head": 6.001}`),
		"rsLoRA":  copyOf(t, "ends").set(`"use_rslora": true`),
		"one bit": copyOf(t, "ends").edit(func(f tensors) { f[wrapperPrefix+"lm_head.lora_B.weight"].Data[0] ^= 1 }),
	} {
		if digestOf(other) == want {
			t.Errorf("%s leaves the digest", name)
		}
	}
}
