package textfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
)

// UnmarshalJSON is json.Unmarshal, with errors in the file's terms rather than Go's.
func UnmarshalJSON(text []byte, target any) error {
	err := json.Unmarshal(text, target)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(bytes.TrimRight(text[:syntax.Offset], " \t\r\n"), []byte("\n"))
		return fmt.Errorf("line %d is not valid JSON: %s", line, JSONSlip(text, syntax))
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mismatch.Field == "" {
			return errors.New("the file must hold a JSON object")
		}
		return fmt.Errorf("%s must be %s, and is a JSON %s", mismatch.Field, typeName(mismatch.Type), mismatch.Value)
	}
	return err
}

// slips match what comes before the byte at which the parser stopped, and the text from that byte on.
var slips = []struct{ before, from, cause string }{
	{`,\s*$`, `^[\]}]`, "a comma follows the last item; remove it"},
	{`\\$`, ``, `a backslash starts an escape; in a path, write \\ or /`},
	{``, `^(//|/\*|#)`, "JSON has no comments; remove this one"},
	{``, "^```", "this is a Markdown fence; remove it"},
	{``, `^['“”‘’]`, `text goes in straight double quotes, as in "a"`},
	{``, `^(True|False|None)\b`, "write true, false or null, in lower case"},
	{``, `^(NaN|Infinity)\b`, "JSON has no NaN or Infinity; write a number, or null"},
	{``, `^\x00`, "it has zero bytes in it, as UTF-16 has; save it as UTF-8"},
	{``, `^\x{a0}`, "it has a no-break space; type a plain one"},
	{`["\]}\del]\s+$`, `^"`, "a comma or a colon is missing before the quote"},
}

// JSONSlip names the cause of a syntax error in text.
func JSONSlip(text []byte, syntax *json.SyntaxError) string {
	switch {
	case len(bytes.TrimSpace(text)) == 0:
		return "it is empty"
	case errors.Is(json.NewDecoder(bytes.NewReader(text)).Decode(new(json.RawMessage)), io.ErrUnexpectedEOF):
		return "it is cut short, or lacks a closing bracket or quote"
	}
	const reach = 256
	at := int(syntax.Offset) - 1
	for _, slip := range slips {
		if regexp.MustCompile(slip.before).Match(text[max(0, at-reach):at]) && regexp.MustCompile(slip.from).Match(text[at:min(len(text), at+reach)]) {
			return slip.cause
		}
	}
	return syntax.Error()
}

func typeName(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.Int, reflect.Int32:
		return "a whole number"
	case reflect.Float32, reflect.Float64:
		return "a number in range"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "a list"
	default:
		return "an object"
	}
}
