package toolcall

import (
	"encoding/json"
	"strings"
)

// Call is a function that the model asks for.
type Call struct {
	Name string
	// Arguments is a valid JSON object. Its keys are in the model's order, and its numbers as the model spelled them.
	Arguments string
}

// objectScanner finds where a JSON object ends, and leaves its grammar to encoding/json.
type objectScanner struct {
	depth             int
	inString, escaped bool
}

// take reads a byte, or reports that JSON cannot have it here. So a call that was left open
// ends at the next tag or, inside a string, with its line.
func (s *objectScanner) take(c byte) bool {
	switch {
	case s.inString && c < ' ':
		return false
	case s.escaped:
		s.escaped = false
	case s.inString:
		s.inString, s.escaped = c != '"', c == '\\'
	case c == '"':
		s.inString = true
	case c == '{':
		s.depth++
	case c == '}':
		s.depth--
	default:
		return isSpace(c) || strings.IndexByte("[]:,0123456789+-.Eaeflnrstu", c) >= 0
	}
	return true
}

const spaces = " \n\t\r"

func isSpace(c byte) bool { return strings.IndexByte(spaces, c) >= 0 }

// readCall returns the call that an object states, or nil. With no marker before it, an
// object that lacks arguments is more likely an answer in JSON.
func readCall(object []byte, marked bool) *Call {
	var fields map[string]json.RawMessage // A struct would match names in any case.
	var call Call
	if json.Unmarshal(object, &fields) != nil || json.Unmarshal(fields["name"], &call.Name) != nil || call.Name == "" {
		return nil
	}
	arguments := fields["arguments"]
	if arguments == nil {
		arguments = fields["parameters"]
	}
	call.Arguments = string(arguments)
	switch {
	case marked && (arguments == nil && len(fields) == 1 || call.Arguments == "null"):
		call.Arguments = "{}"
	case strings.HasPrefix(call.Arguments, `"`): // Some models copy the API, where arguments are a string.
		if json.Unmarshal(arguments, &call.Arguments) != nil || !json.Valid([]byte(call.Arguments)) {
			return nil
		}
	}
	if !strings.HasPrefix(call.Arguments, "{") {
		return nil
	}
	return &call
}
