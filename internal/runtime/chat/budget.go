package chat

import (
	"errors"
	"fmt"
	"time"

	"github.com/ardanlabs/jinja"
)

// The limits on one rendering. Honest templates need them too: some take time that grows with
// the square of the messages, and indented JSON is far longer than its source.
const (
	maxPasses      = 1 << 21
	maxOutputBytes = 64 << 20
	maxDuration    = 5 * time.Second
	maxMacroDepth  = 200 // Endless recursion would overflow the stack, which Go cannot recover from.
)

var errOutputTooLong = errors.New("the text is longer than the limit of 64 MiB")

// budget counts a rendering's work. A prepared template calls it, since the library cannot be interrupted.
type budget struct {
	now                  func() time.Time
	deadline             time.Time
	passes, bytes, depth int
}

// pass starts a pass of a loop.
func (b *budget) pass([]jinja.Value, map[string]jinja.Value) (jinja.Value, error) {
	if b.passes++; b.passes > maxPasses {
		return jinja.Undefined(), fmt.Errorf("the conversation takes more than %d loop passes and macro calls", maxPasses)
	}
	if b.now().After(b.deadline) {
		return jinja.Undefined(), fmt.Errorf("the conversation takes more than %v to render", maxDuration)
	}
	return jinja.Undefined(), nil
}

func (b *budget) enterMacro([]jinja.Value, map[string]jinja.Value) (jinja.Value, error) {
	if b.depth++; b.depth > maxMacroDepth {
		return jinja.Undefined(), fmt.Errorf("macros call each other more than %d deep", maxMacroDepth)
	}
	return b.pass(nil, nil)
}

func (b *budget) leaveMacro([]jinja.Value, map[string]jinja.Value) (jinja.Value, error) {
	b.depth--
	return jinja.Undefined(), nil
}

// output is the filter of all that a template prints.
func (b *budget) output(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	text := pythonText(args[0])
	if b.bytes += len(text); b.bytes > maxOutputBytes {
		return jinja.Undefined(), errOutputTooLong
	}
	return jinja.NewString(text), nil
}
