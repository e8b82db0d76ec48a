package tokenizer

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/dlclark/regexp2"
)

// pattern calls found with the byte range of each match in a text, in order and without overlaps.
type pattern func(text string, found func(start, end int))

type patternSpec struct {
	String string `json:"String"`
	Regex  string `json:"Regex"`
}

func (s patternSpec) compile() (pattern, error) {
	switch {
	case s.Regex != "":
		return regexPattern(s.Regex)
	case s.String != "":
		return literalPattern(s.String), nil
	}
	return nil, errors.New("a pattern is empty")
}

func literalPattern(literal string) pattern {
	return func(text string, found func(start, end int)) {
		for at := 0; ; {
			skipped := strings.Index(text[at:], literal)
			if skipped < 0 {
				return
			}
			at += skipped + len(literal)
			found(at-len(literal), at)
		}
	}
}

func runePattern(matches func(rune) bool) pattern {
	return func(text string, found func(start, end int)) {
		for at, r := range text {
			if matches(r) {
				found(at, at+utf8.RuneLen(r))
			}
		}
	}
}

// regexPattern compiles an expression written for Oniguruma, whose ^ and $ match at every line.
func regexPattern(expression string) (pattern, error) {
	// regexp2 would read class intersections and POSIX classes as plain characters.
	for _, syntax := range []string{"&&", "[[:"} {
		if strings.Contains(expression, syntax) {
			return nil, unsupported("regular expression syntax", syntax)
		}
	}
	regex, err := regexp2.Compile(expression, regexp2.Multiline)
	if err != nil {
		return nil, fmt.Errorf("a regular expression is not supported: %w", err)
	}
	return func(text string, found func(start, end int)) {
		// regexp2 counts in runes. Its only error is a timeout, and none is set.
		runes, bytes := 0, 0
		byteOffset := func(index int) int {
			for ; runes < index; runes++ {
				_, size := utf8.DecodeRuneInString(text[bytes:])
				bytes += size
			}
			return bytes
		}
		for match, _ := regex.FindStringMatch(text); match != nil; match, _ = regex.FindNextMatch(match) {
			start := byteOffset(match.Index)
			found(start, byteOffset(match.Index+match.Length))
		}
	}, nil
}

func (p pattern) replace(text, content string) string {
	var out strings.Builder
	done := 0
	p(text, func(start, end int) {
		out.WriteString(text[done:start])
		out.WriteString(content)
		done = end
	})
	if out.Len() == 0 {
		return text[done:]
	}
	out.WriteString(text[done:])
	return out.String()
}
