package server

import (
	"slices"
	"unicode/utf8"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/tokenizer"
	"github.com/kerf/kerf/internal/runtime/toolcall"
)

// contextTokens of a prompt are enough to tell how its continuation starts.
const contextTokens = 64

// choice turns one sequence's tokens into deltas.
type choice struct {
	*settings
	prompt *prompt
	// decoder is nil without a tokenizer, and calls and thoughts unless those are parsed.
	decoder  *tokenizer.Stream
	stopper  stopper
	calls    *callReader
	thoughts *toolcall.Thoughts

	// held has the tokens whose text the stopper has not let go. They would give a stop string away.
	held []heldToken
	// decoded and released count bytes of the answer, and characters those of the echo and the answer.
	decoded, released, characters int
	generated, cached             int
	started, ended                bool
}

// heldToken is a token with the bytes of the answer that it completes.
type heldToken struct {
	scored
	start, end int
}

func (s *Server) newChoice(g *generation, p *prompt) *choice {
	c := &choice{settings: &g.settings, prompt: p, stopper: stopper{stops: g.stops, keep: g.keepStop}}
	if g.toolStyle != toolcall.None {
		c.calls = &callReader{parser: toolcall.NewParser(g.toolStyle, g.toolTypes), onlyOne: g.oneCall, numbered: g.stream}
	}
	if s.Text == nil {
		return c
	}
	var before []int32
	if g.continues {
		before = p.tokens[max(0, len(p.tokens)-contextTokens):]
	}
	if c.decoder = s.Text.NewStream(before); g.keepSpecial {
		c.decoder.KeepSpecial()
	}
	c.decoder.Keep(g.toolStyle.Markers()...)
	if g.partsThoughts {
		c.thoughts = toolcall.NewThoughts(p.text)
		c.decoder.Keep(c.thoughts.Markers()...)
	}
	if g.echo {
		c.characters = utf8.RuneCountInString(p.text)
	}
	return c
}

// advance returns what an output adds to the choice.
func (c *choice) advance(out *engine.Output) delta {
	d := delta{index: out.ID, first: !c.started, finish: string(out.Finish)}
	c.started, c.cached = true, out.CachedTokens
	if c.request.PromptOnly {
		c.ended, d.finish = true, string(batch.Length)
		return d
	}
	if c.generated++; out.Rank > 0 {
		d.ranks = []int{out.Rank}
	}
	var stop string
	d.text, stop = c.stopper.next(c.decode(out))
	switch {
	case stop != "":
		d.finish, d.stopReason = string(batch.Stopped), stop
	case out.Finish == batch.Stopped && slices.Contains(c.stopTokens, out.Token):
		d.stopReason = out.Token
	}
	if c.ended = d.finish != ""; c.ended {
		d.text += c.stopper.flush()
	}
	c.released += len(d.text)
	d.tokens = c.release(stop != "")
	if c.thoughts != nil {
		d.thought, d.text = c.thoughts.Next(d.text, c.ended)
	}
	if c.calls != nil {
		c.calls.split(&d)
	}
	return d
}

// decode returns the text that a token completes. A stop token has none, unless stops are kept.
func (c *choice) decode(out *engine.Output) (text string) {
	if c.decoder != nil && (out.Finish != batch.Stopped || c.keepStop) {
		text = c.decoder.Next(out.Token)
	}
	if c.decoder != nil && out.Finish != "" {
		text += c.decoder.Flush()
	}
	if c.logProbs || c.returnIDs {
		c.held = append(c.held, heldToken{newScored(&out.Sampled, c.characters), c.decoded, c.decoded + len(text)})
		c.characters += utf8.RuneCountInString(text)
	}
	c.decoded += len(text)
	return text
}

// release returns the held tokens whose text is out. Once a stop string has cut the
// text, that is all that start before the cut.
func (c *choice) release(cut bool) (tokens []scored) {
	for _, token := range c.held {
		// A token with no text yet may be the start of a stop string's first character.
		undecided := len(c.stops) > 0 && token.start >= c.released
		if cut && undecided || !c.ended && (undecided || token.end > c.released) {
			break
		}
		tokens = append(tokens, token.scored)
	}
	c.held = slices.Delete(c.held, 0, len(tokens))
	return tokens
}
