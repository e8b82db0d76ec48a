package main

import (
	"fmt"
	"maps"
	"slices"

	"github.com/invopop/jsonschema"

	"github.com/kerf/kerf/internal/spec"
)

func specSchema(r *jsonschema.Reflector, formats []spec.Format) *jsonschema.Schema {
	s := r.Reflect(spec.File{})
	s.Description = "The kernels that kerfc builds."
	at(s, "version").Const = spec.Version
	at(s, "formats").PropertyNames = &jsonschema.Schema{Pattern: spec.FormatName.String()}
	format := entry(at(s, "formats"))
	format.Extras = map[string]any{"dependencies": map[string][]string{"basis": {"rank"}, "rank": {"basis"}, "seed": {"transform"}}}
	format.AllOf = codeRules(format)
	at(format, "outliers").AllOf = format.AllOf

	offerFormats(at(s, "attention"), formats)
	var names []string
	for _, f := range formats {
		names = append(names, f.Name)
	}
	offer(at(s, "decoder", "weights"), accepted("decoder: [{weights: %v}]", slices.Concat(names, spec.Schemes)))

	aligns := []any{"pow2"}
	for shift := range 31 {
		aligns = append(aligns, 1<<shift)
	}
	at(s, "attention", "page", "align").Enum = accepted("attention: [{head_dim: 64, group: 1, keys: f16, values: f16, page: {align: %v}}]", aligns)
	return s
}

// codeRules says which bits, dims and scales go with each code. It asks the reader, whose rules those are.
func codeRules(format *jsonschema.Schema) (rules []*jsonschema.Schema) {
	widths := []float64{16}
	for quarters := range 8 * 4 {
		widths = append(widths, float64(quarters+1)/4)
	}
	for _, code := range at(format, "code").Enum {
		with := func(keys string) string { return fmt.Sprintf("formats: {x: {code: %s, %s}}", code, keys) }
		var dims []any
		var bits []float64
		for _, d := range at(format, "dims").Enum {
			if fit := accepted(with(fmt.Sprint("dims: ", d, ", bits: %v")), widths); fit != nil {
				dims, bits = append(dims, d), append(bits, fit...)
			}
		}
		then := enums(map[string][]any{
			"dims":  dims,
			"scale": accepted(with(fmt.Sprint("bits: ", bits[0], ", scale: %v")), at(format, "scale").Enum),
			"bits":  enum(slices.Compact(slices.Sorted(slices.Values(bits)))),
		})
		if !accepts(with("dims: 1")) {
			then.Required = []string{"bits"}
		}
		when := enums(map[string][]any{"code": {code}})
		when.Required = []string{"code"}
		rules = append(rules, &jsonschema.Schema{If: when, Then: then})
	}
	return rules
}

func enums(byKey map[string][]any) *jsonschema.Schema {
	s := &jsonschema.Schema{Properties: jsonschema.NewProperties()}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		s.Properties.Set(key, &jsonschema.Schema{Enum: byKey[key]})
	}
	return s
}

// accepted returns the values with which the pattern is a section of a valid spec.
func accepted[T any](pattern string, values []T) (valid []T) {
	for _, v := range values {
		if accepts(fmt.Sprintf(pattern, v)) {
			valid = append(valid, v)
		}
	}
	return valid
}

func accepts(section string) bool {
	_, err := spec.Parse("trial", []byte("version: 1\n"+section))
	return err == nil
}
