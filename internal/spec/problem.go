package spec

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxReported is the number of problems that an error spells out.
const maxReported = 50

// Error holds the problems of one or more spec files, each as
// "FILE:LINE:COL: cause; remedy".
type Error struct{ lines []string }

func (e *Error) Error() string { return strings.Join(e.lines, "\n") }

type position struct {
	file         string
	line, column int
}

func (p position) String() string { return fmt.Sprintf("%s:%d:%d", p.file, p.line, p.column) }

type problem struct {
	at            position
	cause, remedy string
}

// problems holds each problem once, however many aliases lead to it.
type problems struct {
	list []problem
	seen map[problem]bool
}

func (ps *problems) add(at position, cause, remedy string) {
	p := problem{at, cause, remedy}
	if ps.seen == nil {
		ps.seen = map[problem]bool{}
	}
	if !ps.seen[p] {
		ps.seen[p] = true
		ps.list = append(ps.list, p)
	}
}

// err returns an *Error, or nil if there is no problem.
func (ps *problems) err() error {
	if len(ps.list) == 0 {
		return nil
	}
	slices.SortStableFunc(ps.list, func(a, b problem) int {
		return cmp.Or(cmp.Compare(a.at.file, b.at.file), a.at.line-b.at.line, a.at.column-b.at.column)
	})
	var lines []string
	for _, p := range ps.list[:min(len(ps.list), maxReported)] {
		lines = append(lines, fmt.Sprintf("%s: %s; %s", p.at, p.cause, p.remedy))
	}
	if more := len(ps.list) - maxReported; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	return &Error{lines}
}

// nearest returns the candidate that word is most likely a slip for, if any is close.
func nearest(word string, candidates []string) (string, bool) {
	best, least := "", max(1, (len(word)+1)/3)+1
	for _, c := range candidates {
		if d := levenshtein.ComputeDistance(strings.ToLower(word), c); d < least {
			best, least = c, d
		}
	}
	return best, best != ""
}

// oneOf lists words as alternatives: "a, b or c".
func oneOf(words []string) string {
	last := len(words) - 1
	if last == 0 {
		return words[0]
	}
	return strings.Join(words[:last], ", ") + " or " + words[last]
}
