package yamlfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// maxReported is the number of problems that an error spells out.
const maxReported = 50

// Error holds the problems of one or more files, each as
// "FILE:LINE:COL: cause; remedy" above its line and a caret.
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
	// text is the line as it was written. Columns count its code points.
	text string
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
	key := p
	key.at.text = "" // A line may be as long as its file.
	if ps.seen == nil {
		ps.seen = map[problem]bool{}
	}
	if !ps.seen[key] {
		ps.seen[key] = true
		ps.list = append(ps.list, p)
	}
}

// Count returns the number of problems so far.
func (ps *Problems) Count() int { return len(ps.list) }

// Err returns an *Error, or nil if there is no problem.
func (ps *Problems) Err() error {
	if len(ps.list) == 0 {
		return nil
	}
	slices.SortStableFunc(ps.list, func(a, b problem) int {
		return cmp.Or(cmp.Compare(a.at.file, b.at.file), a.at.line-b.at.line, a.at.column-b.at.column)
	})
	var lines []string
	shown := ps.list[:min(len(ps.list), maxReported)]
	for i, p := range shown {
		line := p.cause + "; " + p.remedy
		if p.at != (Position{}) {
			line = p.at.String() + ": " + line
		}
		lines = append(lines, printable(line))
		// Problems at one place share an excerpt.
		if strings.TrimSpace(p.at.text) != "" && (i+1 == len(shown) || shown[i+1].at != p.at) {
			lines = append(lines, p.at.excerpt())
		}
	}
	if more := len(ps.list) - maxReported; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	return &Error{ps.list[0].at != Position{}, lines}
}
