package templates

import (
	"slices"
	"testing"
)

func TestCommentKeepsTextInComments(t *testing.T) {
	for text, want := range map[string][]string{
		"":                    nil,
		"one two three four":  {"// one two", "// three four"},
		"a\r\n\r\n  b\n":      {"// a", "//", "//   b"},
		"a\rint x;":           {"// a int x;"},
		`ends in \`:           {`// ends in \ //`},
		"go:generate":         {"// go:generate"},
		"averyveryverylong b": {"// averyveryverylong", "// b"},
	} {
		if got := Comment(text, 13); !slices.Equal(got, want) {
			t.Errorf("Comment(%q) = %q, want %q", text, got, want)
		}
	}
}
