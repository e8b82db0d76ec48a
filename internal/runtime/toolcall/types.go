package toolcall

import (
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/go-openapi/jsonpointer"
)

// kinds is a set of JSON's types.
type kinds uint8

const (
	stringKind kinds = 1 << iota
	numberKind
	booleanKind
	nullKind
	arrayKind
	objectKind
	anyKind = objectKind<<1 - 1
)

var kindsByName = map[string]kinds{
	"string": stringKind, "number": numberKind, "integer": numberKind, "boolean": booleanKind,
	"null": nullKind, "array": arrayKind, "object": objectKind,
}

// kindOfLiteral is 0 for text that is not JSON. The text has no blank space around it.
func kindOfLiteral(text string) kinds {
	if !json.Valid([]byte(text)) {
		return 0
	}
	switch text[0] {
	case '"':
		return stringKind
	case 't', 'f':
		return booleanKind
	case 'n':
		return nullKind
	case '[':
		return arrayKind
	case '{':
		return objectKind
	}
	return numberKind
}

// Types holds the signature of each function that a request offers.
type Types map[string]signature

// signature holds what each argument may be.
type signature struct {
	named  map[string]kinds
	others kinds
}

func (s signature) of(key string) kinds { return cmp.Or(s.named[key], s.others, anyKind) }

// ReadTypes reads a request's tools. It passes over whatever in them is no JSON Schema.
func ReadTypes(tools json.RawMessage) Types {
	var list []map[string]any
	if json.Unmarshal(tools, &list) != nil {
		return nil
	}
	types := Types{}
	for _, tool := range list {
		function := asObject(tool["function"])
		name, _ := function["name"].(string)
		r := schemaReader{root: asObject(function["parameters"]), referred: map[definition]kinds{}, gathered: map[definition]bool{}}
		r.named = map[string]kinds{}
		r.gather(r.root)
		types[name] = r.signature
	}
	return types
}

type schemaReader struct {
	signature
	root map[string]any
	// These have each definition that was met, so that none is read twice and cycles end.
	referred map[definition]kinds
	gathered map[definition]bool
}

// definition is the address of a schema that is referred to, since a pointer to it has many spellings.
type definition uintptr

// gather finds the arguments in a schema, and in those that it is made of.
func (r *schemaReader) gather(schema map[string]any) {
	properties := asObject(schema["properties"])
	for _, key := range slices.Sorted(maps.Keys(properties)) { // Where a cycle is entered must not be left to chance.
		r.named[key] |= r.kinds(asObject(properties[key]))
	}
	if others := asObject(schema["additionalProperties"]); others != nil {
		r.others |= r.kinds(others)
	}
	for _, part := range slices.Concat(alternatives(schema), asList(schema["allOf"])) {
		r.gather(asObject(part))
	}
	if target, id := r.resolve(schema); target != nil && !r.gathered[id] {
		r.gathered[id] = true
		r.gather(target)
	}
}

func (r *schemaReader) kinds(schema map[string]any) kinds {
	allowed := statedKinds(schema)
	if parts := alternatives(schema); len(parts) > 0 {
		var either kinds
		for _, part := range parts {
			either |= r.kinds(asObject(part))
		}
		allowed &= either
	}
	for _, part := range asList(schema["allOf"]) {
		allowed &= r.kinds(asObject(part))
	}
	if target, id := r.resolve(schema); target != nil {
		if _, met := r.referred[id]; !met {
			r.referred[id] = 0
			r.referred[id] = r.kinds(target)
		}
		allowed &= r.referred[id]
	}
	if schema["nullable"] == true {
		allowed |= nullKind
	}
	return allowed
}

// statedKinds reads a schema's type, or else the values that it lists.
func statedKinds(schema map[string]any) kinds {
	var named, listed kinds
	for _, name := range slices.Concat(asList(schema["type"]), []any{schema["type"]}) {
		if name, ok := name.(string); ok {
			named |= kindsByName[strings.ToLower(name)]
		}
	}
	values := asList(schema["enum"])
	if value, ok := schema["const"]; ok {
		values = []any{value}
	}
	for _, value := range values {
		literal, _ := json.Marshal(value) // It came from JSON.
		listed |= kindOfLiteral(string(literal))
	}
	return cmp.Or(named, listed, anyKind)
}

// resolve follows a schema's $ref, such as #/$defs/Colour, or returns nil.
func (r *schemaReader) resolve(schema map[string]any) (map[string]any, definition) {
	pointer, _ := schema["$ref"].(string)
	path, local := strings.CutPrefix(pointer, "#")
	parsed, err := jsonpointer.New(path)
	if !local || err != nil {
		return nil, 0
	}
	found, _, _ := parsed.Get(r.root)
	target := asObject(found)
	return target, definition(reflect.ValueOf(target).Pointer())
}

func alternatives(schema map[string]any) []any {
	return slices.Concat(asList(schema["anyOf"]), asList(schema["oneOf"]))
}

func asObject(value any) map[string]any {
	object, _ := value.(map[string]any)
	return object
}

func asList(value any) []any {
	list, _ := value.([]any)
	return list
}
