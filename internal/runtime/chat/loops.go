package chat

import (
	"fmt"
	"regexp"
)

var (
	loopTargets = regexp.MustCompile(`(?s)^\s*for\s(.*?)\bin\b`)
	assigned    = regexp.MustCompile(`^\s*set\s+(\w+)\s*(?:[=|]|$)`)
)

// part is a piece of a prepared template, with room for tags on either side.
type part struct {
	before, after []byte
	text          string
}

// loops makes every pass of a for loop start from the variables outside it, as in
// Jinja2. The library keeps what one pass set for the next.
type loops []openLoop

type openLoop struct {
	start *part
	// fresh holds the variables that each pass already sets as it starts.
	fresh map[string]bool
}

// follow takes each tag in turn, with the part that it became.
func (l *loops) follow(t *tag, p *part) {
	switch depth := len(*l); {
	case t.is("for"):
		loop := openLoop{start: p, fresh: map[string]bool{}}
		if targets := loopTargets.FindStringSubmatch(t.body); targets != nil {
			for _, name := range keyword.FindAllString(targets[1], -1) {
				loop.fresh[name] = true
			}
		}
		*l = append(*l, loop)
	case depth > 0 && t.is("endfor"):
		*l = (*l)[:depth-1]
	case depth > 0 && t.is("set"):
		if name := assigned.FindStringSubmatch(t.body); name != nil {
			(*l)[depth-1].refresh(name[1], depth)
		}
	}
}

// refresh saves a variable before the loop, and restores it as each pass starts.
func (o openLoop) refresh(name string, depth int) {
	if o.fresh[name] {
		return
	}
	o.fresh[name] = true
	saved := fmt.Sprintf("kerf_outer_%d_%s", depth, name)
	o.start.before = fmt.Appendf(o.start.before, "{%% set %s = %s %%}", saved, name)
	o.start.after = fmt.Appendf(o.start.after, "{%% set %s = %s %%}", name, saved)
}
