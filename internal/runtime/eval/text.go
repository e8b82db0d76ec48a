package eval

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/kerf/kerf/internal/textfile"
)

const (
	maxTextBytes = 64 << 20
	// Text has a few bytes a token, so no more than this is tokenized for each one wanted.
	bytesPerToken = 32
)

// Encoder is a tokenizer.
type Encoder interface {
	Encode(text string, addSpecial bool) ([]int32, error)
}

// Text is the content of a text file, with LF line ends.
type Text struct{ path, content string }

// ReadText reads a file to evaluate or calibrate on.
func ReadText(path string) (*Text, error) {
	data, err := textfile.Read(path, maxTextBytes)
	if err != nil {
		return nil, err
	}
	content := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	// How an editor ends a file must not change the result.
	if content = strings.TrimRightFunc(content, unicode.IsSpace); content == "" {
		return nil, fmt.Errorf("%s has no text", path)
	}
	return &Text{path, content}, nil
}

// Cut says how to cut a text into windows.
type Cut struct {
	// Context is the tokens in a window. If it is zero, DefaultContext or the whole
	// text is, whichever is shorter.
	Context, DefaultContext int
	// Least and Most bound the number of windows.
	Least, Most int
}

// Windows returns consecutive windows of equal length from the start of the text.
// Each begins with whatever the tokenizer puts before a text.
func (t *Text) Windows(encoder Encoder, cut Cut) ([][]int32, error) {
	context, content := cmp.Or(cut.Context, cut.DefaultContext), t.content
	if len(content)/bytesPerToken/context > cut.Most {
		content = strings.ToValidUTF8(content[:bytesPerToken*context*cut.Most], "")
	}
	lead, tokens, err := encode(encoder, content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", t.path, err)
	}
	if cut.Context == 0 {
		context = min(context, len(lead)+len(tokens))
	}
	step := context - len(lead)
	if step < 1 || context < 2 {
		return nil, fmt.Errorf("%s: a window of %d tokens has nothing to predict; give more text or a larger --context", t.path, context)
	}
	count := min(len(tokens)/step, cut.Most)
	if least := max(cut.Least, 1); count < least {
		return nil, fmt.Errorf("%s has %d tokens, too few for %d × %d; give more text, or lower --context or --windows",
			t.path, len(tokens), least, context)
	}
	windows := make([][]int32, count)
	for i := range windows {
		windows[i] = slices.Concat(lead, tokens[i*step:][:step])
	}
	return windows, nil
}

// encode returns the tokens that the tokenizer puts before a text, and the text's own.
func encode(encoder Encoder, content string) (lead, tokens []int32, err error) {
	const sample = "a"
	plain, err := encoder.Encode(sample, false)
	if err != nil {
		return nil, nil, err
	}
	framed, err := encoder.Encode(sample, true)
	if err != nil {
		return nil, nil, err
	}
	if len(plain) > 0 {
		lead = framed[:max(slices.Index(framed, plain[0]), 0)]
	}
	tokens, err = encoder.Encode(content, false)
	return lead, tokens, err
}
