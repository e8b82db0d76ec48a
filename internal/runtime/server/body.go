package server

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"

	"github.com/kerf/kerf/internal/textfile"
)

// readBody reads a request's JSON object, whatever its Content-Type says.
func (x *exchange) readBody() (object, error) {
	tooLarge := func() error {
		return fail(http.StatusRequestEntityTooLarge, "body_too_large", "", "the body is larger than the limit of %d bytes", x.limits.BodyBytes)
	}
	if x.request.ContentLength > x.limits.BodyBytes {
		return object{}, tooLarge()
	}
	data, err := io.ReadAll(http.MaxBytesReader(x.writer, x.request.Body, x.limits.BodyBytes))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return object{}, tooLarge()
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return object{}, fail(http.StatusRequestTimeout, "request_timeout", "", "the request did not arrive within %v", x.limits.ReadTimeout)
	case err != nil:
		return object{}, badJSON("the body could not be read: %v", err)
	}
	return parseBody(data)
}

func badJSON(format string, args ...any) error {
	return fail(http.StatusBadRequest, "invalid_json", "", format, args...)
}

func parseBody(data []byte) (object, error) {
	data, err := textfile.Decode(data)
	if err != nil {
		return object{}, badJSON("the body is not valid UTF-8")
	}
	switch depth, items := measure(data); {
	case depth > maxDepth:
		return object{}, badJSON("the body nests deeper than the limit of %d levels", maxDepth)
	case items > maxItems:
		return object{}, badJSON("the body has more than the limit of %d strings, lists and objects", maxItems)
	}
	body := object{first: new(error)}
	err = json.Unmarshal(data, &body.values)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return object{}, badJSON("the body is not valid JSON: %v at byte %d", syntax, syntax.Offset)
	}
	if body.values == nil {
		return object{}, badJSON("the body must be a JSON object")
	}
	return body, nil
}

// measure returns how deep JSON nests and the number of its strings, lists and objects, without building them.
func measure(data []byte) (deepest, items int) {
	depth, quoted := 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case quoted && c == '\\':
			i++
		case quoted:
			quoted = c != '"'
		case c == '"':
			quoted, items = true, items+1
		case c == '[' || c == '{':
			depth, items = depth+1, items+1
			deepest = max(deepest, depth)
		case c == ']' || c == '}':
			depth--
		}
	}
	return deepest, items
}
