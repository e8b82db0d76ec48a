package server

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/kerf/kerf/internal/runtime/batch"
)

// defaultCompletionTokens is OpenAI's default max_tokens.
const defaultCompletionTokens = 16

type textChoice struct {
	Index    int           `json:"index"`
	Text     string        `json:"text"`
	LogProbs *textLogProbs `json:"logprobs"`
	ending
	PromptTokenIDs []int32 `json:"prompt_token_ids,omitempty"`
}

func (s *Server) complete(x *exchange) error {
	body, tenant, err := s.readGeneration(x)
	if err != nil {
		return err
	}
	g := &generation{
		settings: s.readSettings(body, tenant), promptParam: "prompt", continues: true,
		idPrefix: "cmpl-", object: "text_completion", chunkObject: "text_completion",
	}
	g.readScoring(body)
	g.prompts = s.readPrompts(body)
	addSpecial := body.flag("add_special_tokens", true)
	if len(g.prompts)*g.choices > s.Limits.Sequences {
		body.invalid("prompt", "has %d prompts, and n is %d; their product is limited to %d", len(g.prompts), g.choices, s.Limits.Sequences)
	}
	if err := body.err(); err != nil {
		return err
	}
	for i := range g.prompts {
		if err := cmp.Or(x.request.Context().Err(), s.preparePrompt(g, &g.prompts[i], addSpecial)); err != nil {
			return err
		}
	}
	g.format = func(d *delta) any {
		choice := textChoice{Index: d.index, Text: d.text, LogProbs: s.textLogProbs(d, &g.settings), ending: g.ending(d)}
		if g.returnIDs && d.first {
			choice.PromptTokenIDs = g.prompts[d.index/g.choices].tokens
		}
		return choice
	}
	return s.generate(x, g)
}

// readScoring reads echo, logprobs and the token limit, which depend on each other.
func (set *settings) readScoring(body object) {
	set.echo, set.logProbs = body.flag("echo", false), body.has("logprobs")
	set.request.TopLogProbs = body.count("logprobs", 0, 0, batch.MaxTopLogProbs)
	set.request.ScorePrompt = set.echo && set.logProbs
	set.request.MaxTokens = defaultCompletionTokens
	set.readLimit(body, 0)
	if set.request.PromptOnly = set.request.MaxTokens == 0; set.request.PromptOnly && !set.echo {
		body.invalid(set.limitParam, "must be at least 1, unless echo is true")
	}
}

const promptForms = "must be a string, a list of token ids, or a list of either"

func (s *Server) readPrompts(body object) (prompts []prompt) {
	body.require("prompt")
	switch texts, areTexts := body.texts("prompt"); {
	case areTexts:
		for _, text := range texts {
			prompts = append(prompts, prompt{text: text})
		}
	case body.firstInList("prompt") == '"':
		body.invalid("prompt", promptForms)
	case body.longerThan("prompt", s.Model.Context()):
		body.refuse(badPrompt("prompt", fmt.Errorf("%w: it has more tokens than the context of %d", batch.ErrTooLong, s.Model.Context())))
	case body.firstInList("prompt") == '[':
		for i, ids := range body.elements("prompt") {
			if i == s.Limits.Sequences {
				body.invalid("prompt", "has more than the limit of %d prompts", i)
			}
			if body.err() != nil {
				break
			}
			prompts = append(prompts, s.readIDs(body, ids))
		}
	default:
		prompts = []prompt{s.readIDs(body, body.values["prompt"])}
	}
	if len(prompts) == 0 {
		body.invalid("prompt", "is empty")
	}
	return prompts
}

func (s *Server) readIDs(body object, ids json.RawMessage) prompt {
	var list []whole
	if json.Unmarshal(ids, &list) != nil {
		body.invalid("prompt", promptForms)
	}
	return prompt{tokens: body.checkTokens("prompt", list, s.vocab())}
}

// preparePrompt gives a text its tokens, and tokens the text to echo.
func (s *Server) preparePrompt(g *generation, p *prompt, addSpecial bool) (err error) {
	switch {
	case p.tokens == nil && s.Text == nil:
		return needsTokenizer("prompt")
	case p.tokens == nil:
		if p.tokens, err = s.Text.Prompt(p.text, addSpecial); err != nil {
			return badPrompt("prompt", err)
		}
		p.pin = s.pinnedTokens(p, s.Pins.leading(p.text), addSpecial)
	}
	if err := s.checkLength(g, p); err != nil {
		return err
	}
	if g.echo && p.text == "" && s.Text != nil {
		p.text = s.Text.Decode(p.tokens, !g.keepSpecial)
	}
	return nil
}
