package tokenizer

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// preTokenizer cuts a piece into the words that the model encodes one by one. No piece is empty.
type preTokenizer func(p piece, emit func(piece))

// gpt2Words is the expression that ByteLevel's use_regex stands for.
const gpt2Words = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

func keepWhole(p piece, emit func(piece)) { emit(p) }

func newPreTokenizer(steps []*step) (preTokenizer, error) {
	chain := keepWhole
	for _, s := range slices.Backward(steps) {
		head, err := preTokenizerStep(s)
		if err != nil {
			return nil, err
		}
		tail := chain
		chain = func(p piece, emit func(piece)) { head(p, func(p piece) { tail(p, emit) }) }
	}
	return chain, nil
}

func preTokenizerStep(s *step) (preTokenizer, error) {
	switch s.Type {
	case "Split":
		pattern, err := s.Pattern.compile()
		if err != nil {
			return nil, err
		}
		return newSplit(pattern, s.Behavior, s.Invert)
	case "Digits":
		if s.IndividualDigits {
			return newSplit(runePattern(unicode.IsNumber), "Isolated", false)
		}
		return newSplit(runePattern(unicode.IsNumber), "Contiguous", false)
	case "Punctuation":
		return newSplit(runePattern(isPunctuation), cmp.Or(s.Behavior, "Isolated"), false)
	case "ByteLevel":
		return newByteLevel(s)
	case "Metaspace":
		return newMetaspace(s)
	}
	return nil, unsupported("pre-tokenizer", s.Type)
}

func isPunctuation(r rune) bool {
	return unicode.IsPunct(r) || r < utf8.RuneSelf && unicode.IsSymbol(r)
}

// joins says, for each split behavior, whether a span stays in one word with the span before it.
// Its arguments say which of the two are delimiters.
var joins = map[string]func(previous, current bool) bool{
	"Isolated":           func(_, _ bool) bool { return false },
	"Removed":            func(_, _ bool) bool { return false },
	"Contiguous":         func(previous, current bool) bool { return previous == current },
	"MergedWithPrevious": func(previous, current bool) bool { return !previous && current },
	"MergedWithNext":     func(previous, current bool) bool { return previous && !current },
}

func newSplit(pattern pattern, behavior string, invert bool) (preTokenizer, error) {
	join, ok := joins[behavior]
	if !ok {
		return nil, unsupported("split behavior", behavior)
	}
	removes := behavior == "Removed"
	return func(p piece, emit func(piece)) {
		var start, end int // the word so far
		var wasDelimiter bool
		finish := func() {
			if start < end && (!removes || !wasDelimiter) {
				emit(p.slice(start, end))
			}
			start = end
		}
		extend := func(to int, delimiter bool) {
			if !join(wasDelimiter, delimiter) {
				finish()
			}
			end, wasDelimiter = to, delimiter
		}
		pattern(p.text, func(from, to int) {
			if end < from {
				extend(from, invert)
			}
			extend(to, !invert)
		})
		if end < len(p.text) {
			extend(len(p.text), invert)
		}
		finish()
	}, nil
}

// newByteLevel spells each byte of a word as one printable character.
func newByteLevel(s *step) (preTokenizer, error) {
	split := keepWhole
	if on(s.UseRegex) {
		var err error
		split, err = preTokenizerStep(&step{Type: "Split", Pattern: patternSpec{Regex: gpt2Words}, Behavior: "Isolated"})
		if err != nil {
			return nil, err
		}
	}
	return func(p piece, emit func(piece)) {
		if on(s.AddPrefixSpace) && !strings.HasPrefix(p.text, " ") {
			p.text = " " + p.text
		}
		split(p, func(word piece) { emit(piece{spellBytes(word.text), word.first}) })
	}, nil
}

// newMetaspace marks spaces as SentencePiece does.
func newMetaspace(s *step) (preTokenizer, error) {
	scheme, err := metaspaceScheme(s)
	if err != nil {
		return nil, err
	}
	split := keepWhole
	if on(s.Split) {
		if split, err = newSplit(literalPattern(s.Replacement), "MergedWithNext", false); err != nil {
			return nil, err
		}
	}
	return func(p piece, emit func(piece)) {
		p.text = strings.ReplaceAll(p.text, " ", s.Replacement)
		if (scheme == "always" || scheme == "first" && p.first) && !strings.HasPrefix(p.text, s.Replacement) {
			p.text = s.Replacement + p.text
		}
		split(p, emit)
	}, nil
}

// metaspaceScheme says which pieces get a leading space: "always", "first" or "never".
func metaspaceScheme(s *step) (string, error) {
	scheme := cmp.Or(s.PrependScheme, "always")
	switch {
	case utf8.RuneCountInString(s.Replacement) != 1:
		return "", unsupported("Metaspace replacement", s.Replacement)
	case !on(s.AddPrefixSpace): // the older spelling
		return "never", nil
	case scheme != "always" && scheme != "first" && scheme != "never":
		return "", unsupported("prepend_scheme", scheme)
	}
	return scheme, nil
}
