package server

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/kerf/kerf/internal/runtime/chat"
)

// readConversation turns messages and tools into a prompt. It is the last to read the body, whose error it returns.
func (s *Server) readConversation(body object) (p prompt, err error) {
	if s.Template == nil {
		body.refuse(unsupported("messages", "needs a chat template, and the model has none; use /v1/completions"))
		return p, body.err()
	}
	body.refuseAll(lackingInConversation)
	messages := s.readMessages(body)
	options := chat.Options{Tools: readTools(body), AddGenerationPrompt: body.flag("add_generation_prompt", true)}
	if variables := body.child("chat_template_kwargs"); len(variables.values) > 0 {
		options.Variables = body.values["chat_template_kwargs"]
	}
	if options.Tools != nil && !strings.Contains(s.Template.Source(), "tools") && !body.equals("tool_choice", `"none"`) {
		body.refuse(unsupported("tools", "cannot be used, since the model's chat template has no place for them"))
	}
	addSpecial := body.flag("add_special_tokens", false)
	if err := body.err(); err != nil {
		return p, err
	}
	if p.text, err = s.Template.Render(messages, options); err != nil {
		return p, badPrompt("messages", err)
	}
	if p.tokens, err = s.Text.Prompt(p.text, addSpecial); err != nil {
		return p, badPrompt("messages", err)
	}
	if role := messages[0].Role; role == "system" || role == "developer" {
		p.pin = s.pinnedTokens(&p, s.Pins.leading(messages[0].Content), addSpecial)
	}
	return p, nil
}

func (s *Server) readMessages(body object) (messages []chat.Message) {
	body.require("messages")
	for m := range body.children("messages") {
		m.refuseAll(lackingInMessage)
		messages = append(messages, chat.Message{
			Role: s.readRole(m), Content: cmp.Or(readContent(m), m.text("refusal")),
			ToolCalls: readCalls(m), ToolCallID: m.text("tool_call_id"), Name: m.text("name"),
			Reasoning: cmp.Or(m.text("reasoning"), m.text("reasoning_content")),
		})
	}
	if len(messages) == 0 {
		body.invalid("messages", "is empty")
	}
	return messages
}

func (s *Server) readRole(message object) string {
	role := message.text("role")
	switch role {
	case "developer":
		if !strings.Contains(s.Template.Source(), "developer") {
			role = "system"
		}
	case "system", "user", "assistant", "tool":
	default:
		message.invalid("role", "must be system, developer, user, assistant or tool")
	}
	if role != "assistant" {
		message.require("content")
	}
	return role
}

// readContent joins text parts with newlines, as vLLM does.
func readContent(message object) (text string) {
	if !message.has("content") || message.try("content", &text) {
		return text
	}
	if start := message.firstInList("content"); start != '{' && start != ']' {
		message.invalid("content", "must be a string or a list of text parts")
		return ""
	}
	var texts []string
	for part := range message.children("content") {
		part.require("type")
		if kind := part.text("type"); kind == "text" || kind == "refusal" {
			part.require(kind)
			texts = append(texts, part.text(kind))
		} else {
			part.refuse(unsupported(part.path+"type", "is %.40q, and this server takes only text", kind))
		}
	}
	return strings.Join(texts, "\n")
}

func readCalls(message object) (calls []chat.ToolCall) {
	for call := range message.children("tool_calls") {
		function := readFunction(call)
		var arguments string
		// Some clients send the object itself, and not its text.
		if function.has("arguments") && !function.try("arguments", &arguments) {
			arguments = string(function.values["arguments"])
		}
		calls = append(calls, chat.ToolCall{ID: call.text("id"), Name: function.text("name"), Arguments: arguments})
	}
	return calls
}

// readTools returns the tools as they were written, since the order of their keys shows in the prompt.
func readTools(body object) (tools json.RawMessage) {
	for tool := range body.children("tools") {
		readFunction(tool).refuseAll(lackingInFunction)
		tools = body.values["tools"]
	}
	return tools
}

func readFunction(parent object) object {
	if kind := parent.text("type"); kind != "" && kind != "function" {
		parent.refuse(unsupported(parent.path+"type", `is supported only as "function"`))
	}
	parent.require("function")
	function := parent.child("function")
	if function.text("name") == "" {
		function.invalid("name", "is required")
	}
	return function
}
