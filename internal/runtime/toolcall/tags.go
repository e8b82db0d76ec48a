package toolcall

import (
	"bytes"
	"strings"
)

// field is the text between two tags.
type field struct {
	place place
	text  string
}

// tagScanner cuts what follows an opening marker into fields, as a grammar says.
type tagScanner struct {
	*grammar
	place  place
	fields []field
	// text is the present field's, and tag the start of one that may end it.
	text, tag []byte
	inWord    bool
	words     int
}

func newTagScanner(g *grammar) *tagScanner { return &tagScanner{grammar: g, place: g.first} }

// take reads a byte, or reports that a call cannot have it here.
func (s *tagScanner) take(c byte) bool {
	exits := s.exits[s.place]
	switch {
	case s.place == atValue: // Values are not escaped, so only their own closing tag means anything in them.
		s.text = append(s.text, c)
		if value, ended := bytes.CutSuffix(s.text, []byte(exits[0].tag)); ended {
			s.text = value
			s.enter(exits[0].next)
		}
		return true
	case len(s.tag) > 0 || c == exits[0].tag[0]:
		return s.takeTag(c, exits)
	}
	return s.takeText(c)
}

func (s *tagScanner) takeTag(c byte, exits []exit) bool {
	longer := string(s.tag) + string([]byte{c})
	for _, e := range exits {
		if strings.HasPrefix(e.tag, longer) {
			if s.tag = append(s.tag, c); longer == e.tag {
				s.enter(e.next)
			}
			return true
		}
	}
	return false
}

// takeText refuses prose early, so that an answer which only mentions a marker is not held back.
func (s *tagScanner) takeText(c byte) bool {
	if !isSpace(c) && !s.inWord {
		s.words++
	}
	s.text, s.inWord = append(s.text, c), !isSpace(c)
	switch s.place {
	case atName:
		return c != '<' && s.words <= 1
	case atKey, atBare:
		return c != '<'
	default:
		return s.words == 0
	}
}

func (s *tagScanner) enter(next place) {
	s.fields = append(s.fields, field{s.place, string(s.text)})
	s.place, s.text, s.tag, s.inWord, s.words = next, s.text[:0], s.tag[:0], false, 0
}

// finish returns the calls so far, or nil if they are malformed or may lack an argument.
func (s *tagScanner) finish(types Types) []Call {
	switch s.place {
	case atEnd:
	case afterCall, atBare:
		s.enter(atEnd)
	default:
		return nil
	}
	return s.read(s.fields, types)
}
