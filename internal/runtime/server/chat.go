package server

import (
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/toolcall"
)

type chatChoice struct {
	Index int `json:"index"`
	// A stream has Delta, and a plain reply Message.
	Delta    *chatMessage  `json:"delta,omitempty"`
	Message  *chatMessage  `json:"message,omitempty"`
	LogProbs *chatLogProbs `json:"logprobs"`
	ending
}

type chatMessage struct {
	Role      string     `json:"role,omitempty"`
	Content   *string    `json:"content"`
	Reasoning string     `json:"reasoning,omitempty"`
	ToolCalls []toolCall `json:"tool_calls,omitempty"`
}

func (s *Server) chat(x *exchange) error {
	body, tenant, err := s.readGeneration(x)
	if err != nil {
		return err
	}
	g := &generation{
		settings: s.readSettings(body, tenant), promptParam: "messages",
		idPrefix: "chatcmpl-", object: "chat.completion", chunkObject: "chat.completion.chunk",
	}
	body.refuseAll(lackingInChat)
	g.readLimit(body, 1)
	g.logProbs, g.request.TopLogProbs = body.flag("logprobs", false), body.count("top_logprobs", 0, 0, batch.MaxTopLogProbs)
	if g.request.TopLogProbs > 0 && !g.logProbs {
		body.invalid("top_logprobs", "needs logprobs to be true")
	}
	g.toolStyle, g.oneCall = s.readToolChoice(body), !body.flag("parallel_tool_calls", true)
	g.partsThoughts = s.ToolStyle == toolcall.Gemma
	p, err := s.readConversation(body)
	if err != nil {
		return err
	}
	if err := s.checkLength(g, &p); err != nil {
		return err
	}
	if g.toolStyle.NeedsTypes() {
		g.toolTypes = toolcall.ReadTypes(body.values["tools"]) // Rendering has checked their size.
	}
	if g.prompts = []prompt{p}; g.returnIDs {
		g.promptIDs = p.tokens
	}
	g.format = func(d *delta) any { return s.chatChoice(d, &g.settings) }
	return s.generate(x, g)
}

func (s *Server) chatChoice(d *delta, set *settings) chatChoice {
	message := &chatMessage{Reasoning: d.thought, ToolCalls: d.calls}
	if d.first {
		message.Role = "assistant"
	}
	if d.text != "" || len(d.calls) == 0 {
		message.Content = &d.text
	}
	choice := chatChoice{Index: d.index, LogProbs: s.chatLogProbs(d, set), ending: set.ending(d)}
	if set.stream {
		choice.Delta = message
	} else {
		choice.Message = message
	}
	return choice
}
