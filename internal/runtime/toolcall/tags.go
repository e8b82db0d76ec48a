package toolcall

import (
	"bytes"
	"regexp"
	"strings"
)

// field is the text between two tags.
type field struct {
	place place
	text  string
}

// tagScanner cuts a call into fields, as a grammar says.
type tagScanner struct {
	*grammar
	place  place
	fields []field
	// text is the present field's, and tag the start of one that may end it.
	text, tag []byte
	inWord    bool
	words     int
}

// take reads a byte, or reports that a call cannot have it here.
func (s *tagScanner) take(c byte) bool {
	switch {
	case s.place == atValue:
		return s.takeValue(c)
	case len(s.tag) > 0 || s.startsTag(s.place, c):
		return s.takeTag(c)
	}
	return s.takeText(c)
}

// takeValue takes any text, since values are not escaped.
func (s *tagScanner) takeValue(c byte) bool {
	s.text = append(s.text, c)
	for _, e := range s.exits[atValue] {
		if value, ended := bytes.CutSuffix(s.text, []byte(e.tag)); ended {
			s.text = value
			s.enter(e.next)
			break
		}
	}
	return s.place != broken
}

func (s *tagScanner) takeTag(c byte) bool {
	longer := string(s.tag) + string([]byte{c})
	for _, e := range s.exits[s.place] {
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

var functionName = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.:/-]*$`)

// finish returns the calls so far, or nil if they are malformed or may lack an argument.
func (s *tagScanner) finish(types Types) []Call {
	switch s.place {
	case atEnd:
	case afterCall, atBare:
		s.enter(atEnd)
	default:
		return nil
	}
	calls := s.read(s.fields, types)
	for _, call := range calls {
		if _, offered := types[call.Name]; !offered && !functionName.MatchString(call.Name) {
			return nil
		}
	}
	return calls
}
