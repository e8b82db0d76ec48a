package adapter

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kerf/kerf/internal/textfile"
)

const maxConfigBytes = 1 << 20

// config is the fields of PEFT's LoraConfig that say which modules get which pair.
type config struct {
	rank, alpha       float64
	ranks, alphas     overrides
	stabilized, tied  bool
	targets, excluded oneOrList[string]
	layers            oneOrList[int]
	layerLists        oneOrList[string]
}

// harmless fields describe the training or the origin, and leave the mathematics alone.
var harmless = []string{
	"auto_mapping", "base_model_name_or_path", "revision", "peft_version", "inference_mode", "runtime_config",
	"lora_dropout", "megatron_core", "qalora_group_size",
	// PEFT turns this off for linear layers.
	"fan_in_fan_out",
	// These count only under the init_lora_weights that names them.
	"eva_config", "corda_config", "astra_config", "lora_ga_config", "loftq_config",
}

// variants names what the better known of the other fields turn on.
var variants = map[string]string{
	"use_dora":                "DoRA",
	"lora_bias":               "a bias in the pairs",
	"modules_to_save":         "replacing whole modules",
	"layer_replication":       "repeating layers",
	"trainable_token_indices": "trainable tokens",
	"alora_invocation_tokens": "activated LoRA (aLoRA)",
	"use_qalora":              "QALoRA",
	"target_parameters":       "LoRA on parameters, such as those of experts",
	"use_bdlora":              "block-diagonal LoRA",
	"arrow_config":            "Arrow routing",
	"megatron_config":         "Megatron's layers",
}

// plainStarts are the values of init_lora_weights that leave the base weights as they are.
var plainStarts = []string{"gaussian", "eva", "orthogonal", "mica", "nora"}

func readConfig(folder Folder) (*config, error) {
	data, err := folder.read(ConfigFile, maxConfigBytes)
	if err != nil {
		return nil, err
	}
	c, err := parseConfig(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ConfigFile, err)
	}
	return c, nil
}

func parseConfig(data []byte) (*config, error) {
	data, err := textfile.Decode(data)
	if err != nil {
		return nil, err
	}
	var f fields
	if err := textfile.UnmarshalJSON(data, &f.left); err != nil {
		return nil, err
	}
	if f.left == nil {
		return nil, errors.New("it must hold a JSON object")
	}
	f.checkMethod()
	c := &config{rank: 8, alpha: 8}
	f.take("r", "a number", &c.rank)
	f.take("lora_alpha", "a number", &c.alpha)
	f.take("rank_pattern", "an object of numbers", &c.ranks)
	f.take("alpha_pattern", "an object of numbers", &c.alphas)
	f.take("use_rslora", "true or false", &c.stabilized)
	f.take("ensure_weight_tying", "true or false", &c.tied)
	f.take("target_modules", "a string or a list of strings", &c.targets)
	f.take("exclude_modules", "a string or a list of strings", &c.excluded)
	f.take("layers_to_transform", "a whole number or a list of them", &c.layers)
	f.take("layers_pattern", "a string or a list of strings", &c.layerLists)
	f.refuseRest()
	return c, f.err
}

// fields is what is still unread of a config, and its first fault.
type fields struct {
	left map[string]json.RawMessage
	err  error
}

func (f *fields) refuse(format string, args ...any) {
	if f.err == nil {
		f.err = fmt.Errorf(format, args...)
	}
}

// take leaves the target as it is if the field is absent or null.
func (f *fields) take(name, kind string, target any) {
	if raw, found := f.left[name]; found && string(raw) != "null" && json.Unmarshal(raw, target) != nil {
		f.refuse("%s must be %s", name, kind)
	}
	delete(f.left, name)
}

func (f *fields) checkMethod() {
	method, task, bias := "", "CAUSAL_LM", "none"
	var start any
	f.take("peft_type", "a string", &method)
	f.take("task_type", "a string", &task)
	f.take("bias", "a string", &bias)
	f.take("init_lora_weights", "true, false or a string", &start)
	switch named, isNamed := start.(string); {
	case method == "":
		f.refuse(`peft_type is missing; add "peft_type": "LORA"`)
	case method != "LORA":
		f.refuse("peft_type is %.40q, and only LORA is supported", method)
	case task != "CAUSAL_LM":
		f.refuse("task_type is %.40q, and only CAUSAL_LM is supported", task)
	case bias != "none":
		f.refuse("bias is %.40q, and trained biases are not supported", bias)
	case isNamed && !slices.Contains(plainStarts, strings.ToLower(named)):
		f.refuse("init_lora_weights is %.40q, and a method that changes the base weights (PiSSA, OLoRA, CorDA, LoftQ) is not supported; "+
			"save it as plain LoRA with PEFT's path_initial_model_for_weight_conversion, or merge it into its model", named)
	}
}

func (f *fields) refuseRest() {
	for _, name := range slices.Sorted(maps.Keys(f.left)) {
		switch variant, known := variants[name]; {
		case slices.Contains(harmless, name) || !isSet(f.left[name]):
		case known:
			f.refuse("%s is set, and Kerf does not support %s; merge the adapter into its model instead", name, variant)
		default:
			f.refuse("%.60q is set, and is not supported; remove it if it does not change what the adapter computes", name)
		}
	}
}

func isSet(raw json.RawMessage) bool {
	return !slices.Contains([]string{"null", "false", `""`, "[]", "{}"}, string(bytes.Join(bytes.Fields(raw), nil)))
}

// oneOrList is a field for which PEFT takes a value or a list. A null leaves the list nil.
type oneOrList[T any] struct {
	list []T
	one  bool
}

func (o *oneOrList[T]) UnmarshalJSON(data []byte) error {
	if o.one = data[0] != '['; o.one {
		o.list = make([]T, 1)
		return json.Unmarshal(data, &o.list[0])
	}
	return json.Unmarshal(data, &o.list)
}

// overrides is rank_pattern or alpha_pattern. The first pattern that matches counts, so the file's order does.
type overrides struct {
	patterns []string
	values   map[string]float64
}

func (o *overrides) UnmarshalJSON(data []byte) error {
	if err := json.Unmarshal(data, &o.values); err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		if token == nil {
			return errors.New("a value is null")
		}
		if pattern, isKey := token.(string); isKey {
			o.patterns = append(o.patterns, pattern)
		}
	}
	return nil
}
