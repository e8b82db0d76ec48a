package chat

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

const maxMessages = 1 << 14

// reserved holds the names that a variable cannot take, beside those of Kerf's own functions.
var reserved = []string{
	"messages", "tools", "add_generation_prompt",
	"cycler", "dict", "joiner", "namespace", "raise_exception", "range", "strftime_now",
}

// conversationValues returns, by name, the values that a request gives the template.
func conversationValues(messages []Message, options Options) (map[string]jinja.Value, error) {
	if len(messages) == 0 {
		return nil, errors.New("a conversation needs at least one message")
	}
	if len(messages) > maxMessages {
		return nil, fmt.Errorf("the conversation has %d messages, and the limit is %d", len(messages), maxMessages)
	}
	var r jsonReader
	values := map[string]jinja.Value{"add_generation_prompt": jinja.NewBool(options.AddGenerationPrompt), "documents": jinja.None()}
	err := r.addVariables(values, string(options.Variables))
	if err != nil {
		return nil, fmt.Errorf("template variables: %w", err)
	}
	if values["tools"], err = r.tools(string(options.Tools)); err != nil {
		return nil, fmt.Errorf("tools: %w", err)
	}
	list := make([]jinja.Value, len(messages))
	for i := range messages {
		if list[i], err = r.message(&messages[i]); err != nil {
			return nil, fmt.Errorf("messages[%d].%w", i, err)
		}
	}
	values["messages"] = jinja.NewList(list)
	return values, nil
}

func (r *jsonReader) addVariables(values map[string]jinja.Value, text string) error {
	variables, err := r.readObject(text)
	if err != nil {
		return err
	}
	for _, name := range variables.AsDict().Keys {
		if slices.Contains(reserved, name) || strings.HasPrefix(name, ownPrefix) {
			return fmt.Errorf("the name %.40q is reserved", name)
		}
		values[name] = variables.AsDict().Data[name]
	}
	return nil
}

func (r *jsonReader) tools(text string) (jinja.Value, error) {
	tools, err := r.read(text)
	switch {
	case err != nil || tools.IsNone():
		return tools, err
	case !tools.IsList() || slices.ContainsFunc(tools.AsList().Items, func(tool jinja.Value) bool { return !tool.IsDict() }):
		return tools, errors.New("not a list of objects")
	case tools.AsList().Len() == 0:
		return jinja.None(), nil
	}
	return tools, nil
}

// message builds its dictionary by hand, since the key order shows in tojson and in loops.
func (r *jsonReader) message(m *Message) (jinja.Value, error) {
	message := textDict("role", m.Role, "content", m.Content)
	calls := make([]jinja.Value, len(m.ToolCalls))
	for i, call := range m.ToolCalls {
		arguments, err := r.readObject(call.Arguments)
		if err != nil {
			return message, fmt.Errorf("tool_calls[%d].function.arguments: %w", i, err)
		}
		function := textDict("name", call.Name)
		function.AsDict().Set("arguments", arguments)
		calls[i] = textDict("id", call.ID, "type", "function")
		calls[i].AsDict().Set("function", function)
	}
	if len(calls) > 0 {
		message.AsDict().Set("tool_calls", jinja.NewList(calls))
	}
	if m.ToolCallID != "" {
		message.AsDict().Set("tool_call_id", jinja.NewString(m.ToolCallID))
	}
	if m.Name != "" {
		message.AsDict().Set("name", jinja.NewString(m.Name))
	}
	if m.Reasoning != "" { // Templates know it by either name.
		message.AsDict().Set("reasoning", jinja.NewString(m.Reasoning))
		message.AsDict().Set("reasoning_content", jinja.NewString(m.Reasoning))
	}
	return message, nil
}

// textDict returns a dictionary of keys and texts, given in turn.
func textDict(pairs ...string) jinja.Value {
	dict := jinja.NewDict()
	for pair := range slices.Chunk(pairs, 2) {
		dict.AsDict().Set(pair[0], jinja.NewString(pair[1]))
	}
	return dict
}
