package tokenizer

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"
)

// normalizer rewrites text before it is cut into words.
type normalizer func(string) string

func newNormalizer(steps []*step) (normalizer, error) {
	chain := make([]normalizer, len(steps))
	for i, s := range steps {
		var err error
		if chain[i], err = normalizerStep(s); err != nil {
			return nil, err
		}
	}
	return func(text string) string {
		for _, normalize := range chain {
			text = normalize(text)
		}
		return text
	}, nil
}

func normalizerStep(s *step) (normalizer, error) {
	switch s.Type {
	case "NFC":
		return amongKnown(unicodeForm(norm.NFC, norm.NFD)), nil
	case "NFKC":
		return amongKnown(unicodeForm(norm.NFKC, norm.NFKD)), nil
	case "Prepend":
		return func(text string) string {
			if text == "" {
				return ""
			}
			return s.Prepend + text
		}, nil
	case "Replace":
		pattern, err := s.Pattern.compile()
		return func(text string) string { return pattern.replace(text, s.Content) }, err
	}
	return nil, unsupported("normalizer", s.Type)
}

// amongKnown normalizes the text between characters that are newer than Unicode 9. Hugging Face's tables
// end there, so it leaves those as they are, and neither moves nor joins a mark across them.
func amongKnown(normalize normalizer) normalizer {
	known := rangetable.Assigned("9.0.0")
	newer := runePattern(func(r rune) bool { return r > unicode.MaxLatin1 && !unicode.Is(known, r) })
	return func(text string) string {
		var out strings.Builder
		done := 0
		newer(text, func(start, end int) {
			out.WriteString(normalize(text[done:start]))
			out.WriteString(text[start:end])
			done = end
		})
		if done == 0 {
			return normalize(text)
		}
		return out.String() + normalize(text[done:])
	}
}

// unicodeForm normalizes to a composed form. After 30 combining marks in a row, x/text inserts a
// grapheme joiner, which Hugging Face does not; such a text is normalized again without that limit.
func unicodeForm(composed, decomposed norm.Form) normalizer {
	return func(text string) string {
		result := composed.String(text)
		if strings.Count(result, norm.GraphemeJoiner) == strings.Count(text, norm.GraphemeJoiner) {
			return result
		}
		return string(compose(decompose(decomposed, text)))
	}
}

func combiningClass(r rune) uint8 { return norm.NFD.PropertiesString(string(r)).CCC() }

func decompose(form norm.Form, text string) []rune {
	var runes []rune
	for _, r := range text {
		runes = append(runes, []rune(form.String(string(r)))...)
	}
	for start := 0; start < len(runes); start++ {
		end := start
		for end < len(runes) && combiningClass(runes[end]) != 0 {
			end++
		}
		slices.SortStableFunc(runes[start:end], func(a, b rune) int { return cmp.Compare(combiningClass(a), combiningClass(b)) })
		start = end
	}
	return runes
}

// compose joins each character to the last starter, unless a mark of its own class or higher stands between.
func compose(runes []rune) []rune {
	var out []rune
	starter := -1
	for _, r := range runes {
		class, last := combiningClass(r), len(out)-1
		if starter >= 0 && (starter == last || combiningClass(out[last]) < class) {
			pair := norm.NFC.String(string([]rune{out[starter], r}))
			if joined, size := utf8.DecodeRuneInString(pair); size == len(pair) {
				out[starter] = joined
				continue
			}
		}
		if class == 0 {
			starter = len(out)
		}
		out = append(out, r)
	}
	return out
}
