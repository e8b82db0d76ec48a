package server

import (
	"fmt"
	"log/slog"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/toolcall"
)

// generation is a chat or a completion that has been read. Choice i belongs to prompt i / choices.
type generation struct {
	settings
	prompts     []prompt
	promptParam string
	// continues says that an answer is the rest of its prompt's text.
	continues     bool
	toolStyle     toolcall.Style
	toolTypes     toolcall.Types
	oneCall       bool
	partsThoughts bool

	idPrefix, object, chunkObject string
	// promptIDs goes at the top of the reply, or of its first event.
	promptIDs []int32
	// format returns the JSON of a choice, or of a part of one.
	format func(*delta) any
}

type prompt struct {
	text   string
	tokens []int32
	pin    int
}

func (s *Server) readGeneration(x *exchange) (body object, tenant string, err error) {
	if body, tenant, err = s.readTenantsBody(x); err != nil {
		return body, "", err
	}
	s.checkModel(body)
	return body, tenant, body.err()
}

// readTenantsBody reads a body, and checks who sent it before anything that it asks for.
func (s *Server) readTenantsBody(x *exchange) (body object, tenant string, err error) {
	if body, err = x.readBody(); err != nil {
		return body, "", err
	}
	if s.draining.Load() {
		return body, "", engine.ErrDraining
	}
	var user string
	body.try("user", &user)
	if tenant, err = s.Guard.Tenant(user, x.arrived); err != nil {
		return body, "", unauthorized("invalid_tenant_token", "user", err)
	}
	if tenant != "" {
		x.facts = append(x.facts, slog.String("tenant", tenant))
	}
	return body, tenant, nil
}

// checkLength refuses a prompt that the context cannot hold, with the answer if the request set its length.
func (s *Server) checkLength(g *generation, p *prompt) error {
	context, request := s.Model.Context(), g.request
	request.Prompt = p.tokens
	if err := request.Check(context); err != nil {
		return badPrompt(g.promptParam, err)
	}
	if g.limitParam != "" && len(p.tokens)+request.MaxTokens > context {
		return badPrompt(g.limitParam, fmt.Errorf("%w: it has %d tokens and %s is %d, but the maximum context length is %d",
			batch.ErrTooLong, len(p.tokens), g.limitParam, request.MaxTokens, context))
	}
	return nil
}

// requests returns one for each choice. A prompt's seeds do not depend on its place in the list.
func (g *generation) requests() []batch.Request {
	requests := make([]batch.Request, len(g.prompts)*g.choices)
	for i := range requests {
		r, p := &requests[i], &g.prompts[i/g.choices]
		*r = g.request
		r.Prompt, r.Pin, r.Seed = p.tokens, p.pin, r.Seed+uint64(i%g.choices)
	}
	return requests
}

// checkReplySize refuses a small request for a reply that would take gigabytes to build.
func (g *generation) checkReplySize(requests []batch.Request, context int) error {
	reported, param := 0, "echo"
	for i := range requests {
		if g.echo {
			reported += max(len(requests[i].Prompt), len(g.prompts[i/g.choices].text)/echoBytesPerToken)
		}
		if g.logProbs {
			reported, param = reported+requests[i].Longest(context)-len(requests[i].Prompt), "logprobs"
		}
	}
	if reported *= 1 + g.request.TopLogProbs; reported > maxReported {
		return invalid(param, "could put %d tokens and alternatives in the reply, and the limit is %d; lower n or max_tokens", reported, maxReported)
	}
	return nil
}
