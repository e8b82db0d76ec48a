package toolcall

import (
	"strings"
	"testing"
)

func TestThoughtsAreParted(t *testing.T) {
	for _, c := range []struct{ prompt, written, thought, answer string }{
		{"", "<|channel>thought\n<channel|>", "", ""},
		{"", "<|channel>thought\n1 < 锯\n<channel|>So <<|channel>thought\nagain<channel|>.", "1 < 锯\nagain", "So <."},
		{"", "<|channel>thought\ncut <chan", "cut <chan", ""},
		{"", "a <|chan", "", "a <|chan"},
		{"<|channel>thought\n", "hm<channel|>Yes", "hm", "Yes"},
		{"<|channel>thought\n<channel|>", "Yes", "", "Yes"},
	} {
		for _, parts := range [][]string{{c.written}, strings.Split(c.written, "")} {
			thoughts := NewThoughts(c.prompt)
			var thought, answer string
			for i, part := range parts {
				moreThought, moreAnswer := thoughts.Next(part, i == len(parts)-1)
				thought, answer = thought+moreThought, answer+moreAnswer
			}
			if thought != c.thought || answer != c.answer {
				t.Errorf("%q in %d parts: got %q and %q", c.written, len(parts), thought, answer)
			}
		}
	}
}
