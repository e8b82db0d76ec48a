package yamlfile

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/rivo/uniseg"
)

// An excerpt has at most excerptWidth columns of its line. A longer line is cut
// so that the caret comes after contextWidth of them, unless the line ends sooner.
const (
	excerptWidth = 100
	contextWidth = 60
	tabAsSpaces  = "    "
)

// excerpt returns the position's line, and below it a caret under its column.
func (p Position) excerpt() string {
	// No more than this can show, however long the line is.
	const reach = 4 * excerptWidth
	line := []rune(strings.TrimRight(p.text, " \t"))
	at := min(p.column-1, len(line))
	before, after := clusters(line[max(0, at-reach):at]), clusters(line[at:min(len(line), at+reach)])

	room := max(contextWidth, excerptWidth-uniseg.StringWidth(strings.Join(after, "")))
	left := lastOf(before, room)
	indent := uniseg.StringWidth(left)
	rest := excerptWidth - min(indent, room)
	number := strconv.Itoa(p.line)
	return fmt.Sprintf("  %s | %s%s\n  %*s | %*s^", number, left, firstOf(after, rest), len(number), "", indent, "")
}

// clusters returns the characters as a terminal shows them.
func clusters(text []rune) (shown []string) {
	for g := uniseg.NewGraphemes(printable(strings.ReplaceAll(string(text), "\t", tabAsSpaces))); g.Next(); {
		shown = append(shown, g.Str())
	}
	return shown
}

func firstOf(clusters []string, width int) string {
	for i, c := range clusters {
		if width -= uniseg.StringWidth(c); width < 0 {
			return strings.Join(clusters[:i], "") + "..."
		}
	}
	return strings.Join(clusters, "")
}

func lastOf(clusters []string, width int) string {
	for i := len(clusters) - 1; i >= 0; i-- {
		if width -= uniseg.StringWidth(clusters[i]); width < 0 {
			return "..." + strings.Join(clusters[i+1:], "")
		}
	}
	return strings.Join(clusters, "")
}

// printable spells out what a terminal would hide or obey.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
