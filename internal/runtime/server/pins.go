package server

import (
	"fmt"
	"strings"

	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/textfile"
)

// Pins is the system prompts whose pages stay cached once a request has used them.
type Pins []string

// ReadPins reads a prompt from each file.
func ReadPins(paths []string) (Pins, error) {
	var pins Pins
	for _, path := range paths {
		data, err := textfile.Read(path, engine.MaxPromptBytes)
		if err != nil {
			return nil, err
		}
		text := plainLines(string(data))
		if text == "" {
			return nil, fmt.Errorf("%s is empty", path)
		}
		pins = append(pins, text, strings.ReplaceAll(text, "\n", "\r\n"))
	}
	return pins, nil
}

func plainLines(text string) string { return strings.TrimSpace(strings.ReplaceAll(text, "\r\n", "\n")) }

// leading returns the longest pin that a text starts with, after any white space, or nothing.
func (p Pins) leading(text string) (longest string) {
	text = strings.TrimSpace(text)
	for _, pin := range p {
		if len(pin) > len(longest) && strings.HasPrefix(text, pin) {
			longest = pin
		}
	}
	return longest
}

// pinnedTokens counts a prompt's tokens up to the end of a pin in its text.
func (s *Server) pinnedTokens(p *prompt, pin string, addSpecial bool) (count int) {
	start := strings.Index(p.text, pin)
	if pin == "" || start < 0 {
		return 0
	}
	// The text is valid, since all of it has been encoded. The last token may differ there.
	head, _ := s.Text.Encode(p.text[:start+len(pin)], addSpecial)
	for count < min(len(head), len(p.tokens)) && head[count] == p.tokens[count] {
		count++
	}
	return count
}
