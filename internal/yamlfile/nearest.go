package yamlfile

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
	"golang.org/x/text/unicode/norm"
)

// maxSlip is the bytes of the longest word that may be a slip for a name.
const maxSlip = 256

// Nearest returns the candidate that word is most likely a slip for, if any is close.
func Nearest(word string, candidates []string) (string, bool) {
	if len(word) > maxSlip {
		return "", false
	}
	// This folds the full-width letters of East Asian keyboards too.
	word = strings.ToLower(norm.NFKC.String(word))
	best, least := "", max(1, (utf8.RuneCountInString(word)+1)/3)+1
	for _, c := range candidates {
		if d := distance(word, strings.ToLower(c)); d < least && c != "" {
			best, least = c, d
		}
	}
	return best, best != ""
}

// distance counts edits. To swap two neighbours is one, if that is the only slip.
func distance(a, b string) int {
	for i := 1; i < len(a) && len(a) == len(b); i++ {
		if a[i-1] != b[i-1] {
			if a[i-1] == b[i] && a[i] == b[i-1] && a[i+1:] == b[i+1:] {
				return 1
			}
			break
		}
	}
	return levenshtein.ComputeDistance(a, b)
}

// Suggest returns the remedy for a word that is not among the candidates: the nearest, or else the fallback.
func Suggest(word string, candidates []string, fallback string) string {
	if near, ok := Nearest(word, candidates); ok {
		return fmt.Sprintf("did you mean %q?", near)
	}
	return fallback
}

// OneOf lists words as alternatives: "a, b or c".
func OneOf(words []string) string {
	last := len(words) - 1
	if last == 0 {
		return words[0]
	}
	return strings.Join(words[:last], ", ") + " or " + words[last]
}
