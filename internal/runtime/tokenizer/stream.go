package tokenizer

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// Stream decodes tokens as they are generated. The work for a token does not grow with the text.
type Stream struct {
	tokenizer   *Tokenizer
	skipSpecial bool
	kept        []int32 // special tokens that yield their text even so
	started     bool
	toStrip     int
	pending     []byte // the start of a character whose other bytes are still to come
}

// NewStream returns a stream that continues a prompt, which may be empty, and skips special tokens.
// The prompt yields no text; it decides whether the first word keeps its leading space.
func (t *Tokenizer) NewStream(prompt []int32) *Stream {
	s := t.newStream(true)
	for _, id := range prompt {
		s.Next(id)
	}
	return s
}

func (t *Tokenizer) newStream(skipSpecial bool) *Stream {
	return &Stream{tokenizer: t, skipSpecial: skipSpecial, toStrip: t.decoder.stripCount}
}

// Keep makes these tokens yield their text even if they are special, as the markers of tool calls may be.
// A text that is no token is ignored.
func (s *Stream) Keep(tokens ...string) {
	for _, token := range tokens {
		if id, ok := s.tokenizer.ID(token); ok {
			s.kept = append(s.kept, id)
		}
	}
}

// KeepSpecial makes later special tokens yield their text.
func (s *Stream) KeepSpecial() { s.skipSpecial = false }

// Next returns the text that a token completes: whole characters, and possibly none.
func (s *Stream) Next(id int32) string {
	t := s.tokenizer
	token := t.Spelling(id)
	if token == "" || s.skipSpecial && t.special[id] && !slices.Contains(s.kept, id) {
		return ""
	}
	s.pending = append(s.pending, t.decoder.rewrite(token, !s.started)...)
	s.started = true
	return s.take(unfinishedFrom(s.pending))
}

// Flush ends the text. It returns U+FFFD if the tokens stopped inside a character, and otherwise nothing.
func (s *Stream) Flush() string { return s.take(len(s.pending)) }

// take turns the first count pending bytes into text.
func (s *Stream) take(count int) string {
	d := &s.tokenizer.decoder
	text := d.repair(s.pending[:count])
	s.pending = append(s.pending[:0], s.pending[count:]...)
	for s.toStrip > 0 && text != "" {
		var stripped bool
		if text, stripped = strings.CutPrefix(text, d.stripPrefix); stripped {
			s.toStrip--
		} else {
			s.toStrip = 0
		}
	}
	return text
}

// unfinishedFrom returns where a character that more bytes could complete begins, or len(bytes).
func unfinishedFrom(bytes []byte) int {
	for i := max(0, len(bytes)-utf8.UTFMax+1); i < len(bytes); i++ {
		if !utf8.FullRune(bytes[i:]) {
			return i
		}
	}
	return len(bytes)
}
