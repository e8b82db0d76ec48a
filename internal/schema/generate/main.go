// Generate derives the JSON Schemas from the Go types of specs and plans. It runs in the folder above.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"reflect"
	"strings"

	"github.com/invopop/jsonschema"

	"github.com/kerf/kerf/internal/atomicfile"
	"github.com/kerf/kerf/internal/spec"
)

// draft is the one that the most editors read.
const draft = "http://json-schema.org/draft-07/schema#"

func main() {
	schemas, err := derive()
	if err != nil {
		log.Fatal(err)
	}
	for kind, text := range schemas {
		if err := atomicfile.Write(kind+".schema.json", text); err != nil {
			log.Fatal(err)
		}
	}
}

// derive returns each schema's text, by the kind of file.
func derive() (map[string][]byte, error) {
	r := &jsonschema.Reflector{FieldNameTag: "yaml", Anonymous: true, DoNotReference: true, Mapper: mapRanges}
	for _, folder := range []string{"../spec", "../runtime/kvplan"} {
		if err := r.AddGoComments(reflect.TypeFor[spec.File]().PkgPath(), folder); err != nil {
			return nil, err
		}
	}
	// The comments of types speak of Go, so only those of fields are used.
	comments := r.CommentMap
	r.CommentMap, r.LookupComment = nil, func(t reflect.Type, field string) string { return describe(t, field, comments) }
	builtIn, err := spec.Parse("empty", []byte("version: 1"))
	if err != nil {
		return nil, err
	}
	texts := map[string][]byte{}
	for kind, s := range map[string]*jsonschema.Schema{"spec": specSchema(r, builtIn.Formats), "plan": planSchema(r, builtIn.Formats)} {
		s.Version, s.Title = draft, "Kerf "+kind
		s.Comments = "Generated from Kerf's Go types. Do not edit."
		text, err := json.MarshalIndent(s, "", "  ")
		if err != nil {
			return nil, err
		}
		texts[kind] = append(text, '\n')
	}
	return texts, nil
}

// describe puts a field's comment in the file's terms: "HeadDim is the size" becomes "The size".
func describe(t reflect.Type, name string, comments map[string]string) string {
	if name == "" {
		return ""
	}
	field, _ := t.FieldByName(name)
	text := strings.Join(strings.Fields(comments[fmt.Sprintf("%s.%s.%s", t.PkgPath(), t.Name(), name)]), " ")
	if rest, ok := strings.CutPrefix(text, name+" is "); ok {
		return strings.ToUpper(rest[:1]) + rest[1:]
	}
	key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
	return strings.Replace(text, name, "`"+key+"`", 1)
}

// at follows keys from a schema, through the items of lists and the values of maps.
func at(s *jsonschema.Schema, keys ...string) *jsonschema.Schema {
	for _, key := range keys {
		s = entry(s).Properties.Value(key)
	}
	return s
}

func entry(s *jsonschema.Schema) *jsonschema.Schema {
	switch {
	case s.Items != nil:
		return s.Items
	case s.Type == "object" && s.Properties == nil:
		return s.AdditionalProperties
	}
	return s
}

func enum[T any](values []T) (all []any) {
	for _, v := range values {
		all = append(all, v)
	}
	return all
}

// offer makes editors complete these names, and still accept that of any other format.
func offer(s *jsonschema.Schema, names []string) {
	s.AnyOf = []*jsonschema.Schema{{Enum: enum(names)}, {Pattern: spec.FormatName.String()}}
}

// offerFormats does so for the keys and values of a mapping.
func offerFormats(s *jsonschema.Schema, formats []spec.Format) {
	var keys, values []string
	for _, f := range formats {
		if keys = append(keys, f.Name); f.Basis == "" && f.Outliers.Channels == 0 {
			values = append(values, f.Name)
		}
	}
	offer(at(s, "keys"), keys)
	offer(at(s, "values"), values)
}

// needOne requires at least one of the keys.
func needOne(s *jsonschema.Schema, keys ...string) {
	for _, key := range keys {
		s.AnyOf = append(s.AnyOf, &jsonschema.Schema{Required: []string{key}})
	}
}
