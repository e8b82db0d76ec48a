package toolcall

import (
	"bytes"
	"encoding/json"
	"strings"
)

// tagged reads calls whose arguments each have tags of their own. Such a value is JSON, or a string with no quotes.
type tagged struct {
	quotedNames bool
	// ownLines puts a newline before and after each value.
	ownLines bool
	// python writes True, False and None.
	python bool
}

func (t tagged) read(fields []field, types Types) []Call {
	var (
		calls   []Call
		members [][]string
		key     string
	)
	for _, f := range fields {
		last := len(calls) - 1
		switch f.place {
		case atName:
			calls, members = append(calls, Call{Name: t.name(f.text)}), append(members, nil)
		case atKey:
			key = t.name(f.text)
		case atValue:
			members[last] = append(members[last], quote(key)+":"+t.value(f.text, types[calls[last].Name].of(key)))
		default:
		}
	}
	for i := range calls {
		calls[i].Arguments = "{" + strings.Join(members[i], ",") + "}"
	}
	return calls
}

func (t tagged) name(text string) string {
	name := trimSpace(text)
	if last := len(name) - 1; t.quotedNames && last > 0 && name[0] == name[last] && (name[0] == '"' || name[0] == '\'') {
		return name[1:last]
	}
	return name
}

// value returns an argument as JSON. Only the schema can tell the string 12 from the number.
func (t tagged) value(text string, allowed kinds) string {
	if t.ownLines {
		text = strings.TrimSuffix(strings.TrimPrefix(text, "\n"), "\n")
	}
	literal, mayBeString := trimSpace(text), allowed&stringKind != 0
	if t.python || !mayBeString {
		literal = fromPython(literal)
	}
	if kind := kindOfLiteral(literal); kind != 0 && (!mayBeString || kind&allowed&^stringKind != 0) {
		return literal
	}
	return quote(text)
}

func fromPython(literal string) string {
	switch literal {
	case "True", "False":
		return strings.ToLower(literal)
	case "None":
		return "null"
	}
	return literal
}

func trimSpace(text string) string { return strings.Trim(text, spaces) }

func quote(text string) string {
	var quoted bytes.Buffer
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // Any string can be encoded.
	return strings.TrimSuffix(quoted.String(), "\n")
}
