package server

import "strings"

// stopper ends a text at a stop string, and holds back whatever could become one.
// The stop that ends first counts, so the result does not depend on how the text arrives.
type stopper struct {
	stops []string
	// keep leaves the stop string in the text.
	keep bool
	held string
}

// next returns the text that is now certain, and the stop string if one has ended it.
func (s *stopper) next(text string) (certain, stop string) {
	if len(s.stops) == 0 {
		return text, ""
	}
	text = s.held + text
	start, stop := s.find(text)
	switch {
	case stop == "":
		start = s.undecidedFrom(text)
		s.held = text[start:]
		return text[:start], ""
	case s.keep:
		start += len(stop)
	}
	s.held = ""
	return text[:start], stop
}

// find returns the stop string that ends first, the longest among equals.
func (s *stopper) find(text string) (start int, found string) {
	end := len(text) + 1
	for _, stop := range s.stops {
		i := strings.Index(text, stop)
		if i >= 0 && (i+len(stop) < end || i+len(stop) == end && i < start) {
			start, end, found = i, i+len(stop), stop
		}
	}
	return start, found
}

// undecidedFrom returns where the longest ending begins that a stop string starts with.
// Stop strings are valid UTF-8, so that is the start of a character.
func (s *stopper) undecidedFrom(text string) int {
	for i := range len(text) {
		for _, stop := range s.stops {
			if strings.HasPrefix(stop, text[i:]) {
				return i
			}
		}
	}
	return len(text)
}

// flush returns what is held, once no more text will come.
func (s *stopper) flush() string {
	held := s.held
	s.held = ""
	return held
}
