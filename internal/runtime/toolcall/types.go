package toolcall

import (
	"encoding/json"
	"slices"
	"strings"
)

// kinds is a set of JSON's types. It is empty where a schema says nothing.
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

// Types holds what each argument of each function may be.
type Types map[string]map[string]kinds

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
		r := schemaReader{root: asObject(function["parameters"]), referred: map[string]kinds{}}
		types[name] = map[string]kinds{}
		for key, schema := range asObject(r.root["properties"]) {
			types[name][key] = r.kinds(asObject(schema))
		}
	}
	return types
}

type schemaReader struct {
	root map[string]any
	// referred has each definition that was met, so none is read twice and cycles end.
	referred map[string]kinds
}

func (r schemaReader) kinds(schema map[string]any) (allowed kinds) {
	for _, name := range slices.Concat(asList(schema["type"]), []any{schema["type"]}) {
		if name, ok := name.(string); ok {
			allowed |= kindsByName[strings.ToLower(name)]
		}
	}
	if allowed == 0 {
		allowed = r.impliedKinds(schema)
	}
	if allowed != 0 && schema["nullable"] == true {
		allowed |= nullKind
	}
	return allowed
}

func (r schemaReader) impliedKinds(schema map[string]any) (allowed kinds) {
	for _, part := range slices.Concat(asList(schema["anyOf"]), asList(schema["oneOf"]), asList(schema["allOf"])) {
		allowed |= r.kinds(asObject(part))
	}
	values := asList(schema["enum"])
	if value, ok := schema["const"]; ok {
		values = []any{value}
	}
	for _, value := range values {
		literal, _ := json.Marshal(value) // It came from JSON.
		allowed |= kindOfLiteral(string(literal))
	}
	if pointer, ok := schema["$ref"].(string); ok {
		allowed |= r.follow(pointer)
	}
	return allowed
}

// follow takes pointers such as #/$defs/Colour, which is how Pydantic and Zod name a type.
func (r schemaReader) follow(pointer string) kinds {
	path, local := strings.CutPrefix(pointer, "#/")
	if _, met := r.referred[path]; local && !met {
		r.referred[path] = 0
		schema := r.root
		for key := range strings.SplitSeq(path, "/") {
			schema = asObject(schema[key])
		}
		r.referred[path] = r.kinds(schema)
	}
	return r.referred[path]
}

func asObject(value any) map[string]any {
	object, _ := value.(map[string]any)
	return object
}

func asList(value any) []any {
	list, _ := value.([]any)
	return list
}
