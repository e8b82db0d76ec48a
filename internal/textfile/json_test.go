package textfile

import (
	"fmt"
	"strings"
	"testing"
)

func TestJSONErrorsNameTheLineAndTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                             "line 1 is not valid JSON: it is empty",
		"{\r\n\"a\": 1,\r\n}":          "line 3 is not valid JSON: a comma follows the last item",
		"{\"b\": [1,]}":                "a comma follows",
		"{\n\"a\": 1,\n":               "line 2 is not valid JSON: it is cut short",
		"// note\n{}":                  "line 1 is not valid JSON: JSON has no comments",
		"{\n\"a\": 1 # note\n}":        "line 2 is not valid JSON: JSON has no comments",
		"```json\n{}\n```":             "Markdown fence",
		"{'a': 1}":                     "straight double quotes",
		"{“a”: 1}":                     "straight double quotes",
		`{"b": True}`:                  "in lower case",
		`{"b": -Infinity}`:             "no NaN or Infinity",
		`{"b": "C:\models"}`:           "a backslash starts an escape",
		"{\x00}\x00":                   "as UTF-16 has",
		"{\"a\":\u00a01}":              "no-break space",
		"{\n\"a\": 1\n\"b\": 2}":       "line 3 is not valid JSON: a comma or a colon is missing",
		"{\n\"b\": \"one\ntwo\"}":      `line 2 is not valid JSON: invalid character '\n' in string literal`,
		`[]`:                           "must hold a JSON object",
		`{"a": 64.0}`:                  "a must be a whole number, and is a JSON number 64.0",
		"{\r\n\t\"a\" :\t1 \r\n}\r\n ": "<nil>",
	} {
		var target struct {
			A int32 `json:"a"`
		}
		if got := fmt.Sprint(UnmarshalJSON([]byte(text), &target)); !strings.Contains(got, want) {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}
