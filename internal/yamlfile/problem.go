package yamlfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxReported is the number of problems that an error spells out.
const maxReported = 50

// Error holds the problems of one or more files, each as
// "FILE:LINE:COL: cause; remedy".
type Error struct {
	// Positioned is false if the message starts with a problem that is in no file.
	Positioned bool
	lines      []string
}

func (e *Error) Error() string { return strings.Join(e.lines, "\n") }

// Position is a place in a file. The zero value is nowhere, and is left out of messages.
type Position struct {
	file         string
	line, column int
}

func (p Position) String() string { return fmt.Sprintf("%s:%d:%d", p.file, p.line, p.column) }

type problem struct {
	at            Position
	cause, remedy string
}

// Problems holds each problem once, however many aliases lead to it.
type Problems struct {
	list []problem
	seen map[problem]bool
}

// Add records a problem.
func (ps *Problems) Add(at Position, cause, remedy string) {
	p := problem{at, cause, remedy}
	if ps.seen == nil {
		ps.seen = map[problem]bool{}
	}
	if !ps.seen[p] {
		ps.seen[p] = true
		ps.list = append(ps.list, p)
	}
}

// Err returns an *Error, or nil if there is no problem.
func (ps *Problems) Err() error {
	if len(ps.list) == 0 {
		return nil
	}
	slices.SortStableFunc(ps.list, func(a, b problem) int {
		return cmp.Or(cmp.Compare(a.at.file, b.at.file), a.at.line-b.at.line, a.at.column-b.at.column)
	})
	var lines []string
	for _, p := range ps.list[:min(len(ps.list), maxReported)] {
		line := p.cause + "; " + p.remedy
		if p.at != (Position{}) {
			line = p.at.String() + ": " + line
		}
		lines = append(lines, line)
	}
	if more := len(ps.list) - maxReported; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	return &Error{ps.list[0].at != Position{}, lines}
}

// Nearest returns the candidate that word is most likely a slip for, if any is close.
func Nearest(word string, candidates []string) (string, bool) {
	best, least := "", max(1, (len(word)+1)/3)+1
	for _, c := range candidates {
		if d := levenshtein.ComputeDistance(strings.ToLower(word), c); d < least {
			best, least = c, d
		}
	}
	return best, best != ""
}

// OneOf lists words as alternatives: "a, b or c".
func OneOf(words []string) string {
	last := len(words) - 1
	if last == 0 {
		return words[0]
	}
	return strings.Join(words[:last], ", ") + " or " + words[last]
}
