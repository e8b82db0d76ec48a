package chat

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestToolsPickTheToolUseTemplate(t *testing.T) {
	const named = `{"chat_template": [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]}`
	for _, c := range []struct {
		contents  files
		withTools string
	}{
		{files{configFile: named}, "tools"},
		{files{templateFile: "plain", toolUseFile: "\ufefftools"}, "tools"},
		{files{templateFile: "plain", configFile: named}, "plain"},
	} {
		template, err := loadFolder(t, c.contents)
		if err != nil || template.Source() != c.withTools {
			t.Fatalf("%v: %+v, %v", c.contents, template, err)
		}
		for tools, want := range map[string]string{"": "plain", "null": "plain", "[]": "plain", "[{}]": c.withTools} {
			if got, err := template.Render(hello, Options{Tools: []byte(tools)}); got != want {
				t.Errorf("%v with tools %q: got %q, %v", c.contents, tools, got, err)
			}
		}
	}
}

func TestAFaultyToolUseTemplateFailsOnlyWithTools(t *testing.T) {
	template, err := loadFolder(t, files{templateFile: "plain", toolUseFile: "{% if"})
	if err != nil {
		t.Fatal(err)
	}
	if got, err := template.Render(hello, Options{}); got != "plain" {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := template.Render(hello, Options{Tools: []byte("[{}]")}); !strings.Contains(fmt.Sprint(err), "tool_use: line 1") {
		t.Errorf("got %v", err)
	}
}

func expectError(t *testing.T, want, source string, messages []Message, options Options) {
	t.Helper()
	template, err := compile(source, nil)
	if err != nil {
		t.Fatal(err)
	}
	template.now = func() time.Time { return time.Time{} }
	if _, err := template.Render(messages, options); !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("want %q, got %v", want, err)
	}
}

func TestBadJSONIsRefusedByName(t *testing.T) {
	for want, arguments := range map[string]string{
		"messages[0].tool_calls[1].function.arguments: not valid JSON": `{"a": 1} x`,

		"not a JSON object":   `[1]`,
		"number is too large": `{"a": 1e999}`,
		"more than 64 deep":   strings.Repeat(`{"a":`, 65) + "1" + strings.Repeat("}", 65),
		"exceeded max depth":  strings.Repeat("[", 1<<20),
		"keys and values":     `{"a": [` + strings.Repeat("0,", maxValues) + `0]}`,
		"limit of 1 MiB":      `{"a": "` + strings.Repeat("x", maxStringBytes+1) + `"}`,
	} {
		expectError(t, want, "x", []Message{{ToolCalls: []ToolCall{{}, {Arguments: arguments}}}}, Options{})
	}
	for _, tools := range []string{`{}`, `[1]`, `"text"`} {
		expectError(t, "tools: not a list of objects", "x", hello, Options{Tools: []byte(tools)})
	}
	for _, name := range []string{"messages", "raise_exception", passName} {
		expectError(t, "is reserved", "x", hello, Options{Variables: fmt.Appendf(nil, `{%q: 1}`, name)})
	}
}

func TestRenderingIsBounded(t *testing.T) {
	const squared = "{% for a in messages %}{% for b in messages %}"
	const end = "{% endfor %}{% endfor %}"
	expectError(t, "the limit is 16384", "x", slices.Repeat(hello, maxMessages+1), Options{})
	long := slices.Repeat([]Message{{Content: strings.Repeat("x", 1<<20)}}, 9)
	expectError(t, "limit of 64 MiB", squared+"{{ b.content }}"+end, long, Options{})
	wide := Options{Tools: []byte(`[{"a": [` + strings.Repeat("0,", 1000) + `0]}]`)}
	expectError(t, "limit of 64 MiB", "{% set text = tools | tojson(indent=100000) %}", hello, wide)
}

func TestLoopsAndMacrosShareALimit(t *testing.T) {
	b := &budget{now: func() time.Time { return time.Time{} }, passes: maxPasses - 1}
	if _, err := b.pass(nil, nil); err != nil {
		t.Fatal(err)
	}
	if _, err := b.enterMacro(nil, nil); !strings.Contains(fmt.Sprint(err), "loop passes and macro calls") {
		t.Errorf("got %v", err)
	}
}

func TestRenderingEndsAtItsDeadline(t *testing.T) {
	template, err := compile("{% for i in range(10) %}{% endfor %}", nil)
	if err != nil {
		t.Fatal(err)
	}
	var clock time.Time
	template.now = func() time.Time {
		clock = clock.Add(time.Second)
		return clock
	}
	if _, err := template.Render(hello, Options{}); !strings.Contains(fmt.Sprint(err), "more than 5s") {
		t.Errorf("got %v", err)
	}
}
