package toolcall

import "strings"

const (
	channelOpen  = "<|channel>"
	thoughtOpen  = channelOpen + "thought\n"
	thoughtClose = "<channel|>"
)

// Thoughts parts Gemma's thinking from its answer. Other models' templates find it in the content
// that a client sends back. Gemma's would take it for an answer, and end the turn at the tool's result.
type Thoughts struct {
	thinking bool
	held     string // what may be the start of a marker
}

// NewThoughts returns a reader for one answer to a prompt, which may itself open the thinking.
func NewThoughts(prompt string) *Thoughts {
	return &Thoughts{thinking: strings.HasSuffix(prompt, thoughtOpen)}
}

// Markers is as for a Style.
func (t *Thoughts) Markers() []string { return []string{channelOpen, thoughtClose} }

// Next returns what more text adds to each. With the last, nothing is held back.
func (t *Thoughts) Next(text string, last bool) (thought, answer string) {
	var thoughts, answers strings.Builder
	for text = t.held + text; ; t.thinking = !t.thinking {
		marker, out := thoughtOpen, &answers
		if t.thinking {
			marker, out = thoughtClose, &thoughts
		}
		before, after, found := strings.Cut(text, marker)
		if !found {
			if t.held = ""; !last {
				t.held = startAtEnd(before, marker)
			}
			out.WriteString(strings.TrimSuffix(before, t.held))
			return thoughts.String(), answers.String()
		}
		out.WriteString(before)
		text = after
	}
}

// startAtEnd returns the longest start of a marker with which a text ends.
func startAtEnd(text, marker string) string {
	for !strings.HasSuffix(text, marker) {
		marker = marker[:len(marker)-1]
	}
	return marker
}
