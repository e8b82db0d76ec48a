package main

import (
	"reflect"

	"github.com/invopop/jsonschema"

	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/spec"
)

// planFile is a plan with the version that it is written with.
type planFile struct {
	Version     int `yaml:"version" jsonschema_description:"The version of the plan's syntax."`
	kvplan.File `yaml:",inline"`
}

func planSchema(r *jsonschema.Reflector, formats []spec.Format) *jsonschema.Schema {
	s := r.Reflect(planFile{})
	s.Description = "How a model's KV cache is stored. Give its path to --kv."
	at(s, "version").Const = kvplan.Version
	for _, mapping := range []*jsonschema.Schema{s, at(s, "tiers"), at(s, "overrides")} {
		offerFormats(mapping, formats)
	}
	needOne(at(s, "overrides").Items, "keys", "values")
	needOne(at(s, "select"), "tokens", "fraction")
	for _, form := range at(s, "select", "dense_layers").AnyOf {
		// An empty list means none here. Elsewhere it could mean all, and is refused.
		form.MinItems = nil
	}
	at(s, "select", "by").Enum = enum(kvplan.SelectRules)
	at(s, "evict", "by").Enum = enum(kvplan.EvictRules)
	return s
}

// mapRanges gives the written form of layers and heads, which is not that of their type.
func mapRanges(t reflect.Type) *jsonschema.Schema {
	if t != reflect.TypeFor[kvplan.Ranges]() {
		return nil
	}
	const oneRange = `\s*\d+(\s*-\s*\d+)?\s*`
	number := &jsonschema.Schema{Type: "integer", Minimum: "0", Description: "One, counting from 0."}
	ranges := &jsonschema.Schema{Type: "string", Pattern: "^" + oneRange + "(," + oneRange + ")*$", Description: "A range such as 4-7, with both ends included."}
	list := &jsonschema.Schema{Type: "array", MinItems: new(uint64(1)), Items: &jsonschema.Schema{AnyOf: []*jsonschema.Schema{number, ranges}}}
	return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{number, ranges, list}}
}
