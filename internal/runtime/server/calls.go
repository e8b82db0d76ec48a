package server

import (
	"crypto/rand"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/toolcall"
)

type toolCall struct {
	// Index is sent only in a stream.
	Index    *int     `json:"index,omitempty"`
	ID       string   `json:"id"`
	Type     string   `json:"type"`
	Function function `json:"function"`
}

type function struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

// readToolChoice returns the style in which the answer's calls are parsed, if they are.
func (s *Server) readToolChoice(body object) toolcall.Style {
	switch {
	case body.equals("tool_choice", `"none"`):
	case body.has("tool_choice") && !body.equals("tool_choice", `"auto"`):
		body.refuse(unsupported("tool_choice", `is supported only as "auto" or "none"`))
	case body.firstInList("tools") != '{':
	case s.ToolStyle == toolcall.None:
		body.refuse(unsupported("tools", "cannot be used, since the model's chat template shows no known style of call; "+
			"the server's --tool-call-parser can name one"))
	default:
		return s.ToolStyle
	}
	return toolcall.None
}

// callReader moves the calls in a choice's text to its deltas' calls.
type callReader struct {
	parser *toolcall.Parser
	// onlyOne drops all calls but the first.
	onlyOne, numbered bool
	count             int
}

func (r *callReader) split(d *delta) {
	pieces := r.parser.Next(d.text)
	if d.finish != "" {
		pieces = append(pieces, r.parser.Flush()...)
	}
	d.text = ""
	for _, piece := range pieces {
		d.text += piece.Content
		if piece.Call != nil && (r.count == 0 || !r.onlyOne) {
			d.calls = append(d.calls, r.number(piece.Call))
		}
	}
	if r.count > 0 && d.finish == string(batch.Stopped) {
		d.finish = "tool_calls"
	}
}

func (r *callReader) number(parsed *toolcall.Call) toolCall {
	call := toolCall{ID: "call_" + rand.Text(), Type: "function", Function: function(*parsed)}
	if r.numbered {
		call.Index = new(r.count)
	}
	r.count++
	return call
}
