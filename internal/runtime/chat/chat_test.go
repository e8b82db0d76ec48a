package chat

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

var casesFile = flag.String("cases", "testdata/cases.json", "a file that scripts/chat_fixtures.py wrote")

var hello = []Message{{Role: "user", Content: "Hello"}}

type conversation struct {
	Messages []struct {
		Message
		Calls  []ToolCall `json:"tool_calls"`
		CallID string     `json:"tool_call_id"`
	}
	Tools, Variables json.RawMessage
}

func (c conversation) render(template *Template, generate bool) (string, error) {
	var messages []Message
	for _, m := range c.Messages {
		m.ToolCalls, m.ToolCallID = m.Calls, m.CallID
		messages = append(messages, m.Message)
	}
	return template.Render(messages, Options{Tools: c.Tools, Variables: c.Variables, AddGenerationPrompt: generate})
}

func TestMatchesTransformers(t *testing.T) {
	var fixture struct {
		Version       int
		Conversations []conversation
		Cases         []struct {
			Template string
			Results  []struct {
				Conversation  int
				Generate      bool
				Prompt, Error string
			}
		}
	}
	text, _ := os.ReadFile(*casesFile)
	if err := json.Unmarshal(text, &fixture); err != nil || fixture.Version != 2 || len(fixture.Cases) == 0 {
		t.Fatalf("%s: version %d, %v", *casesFile, fixture.Version, err)
	}
	for _, c := range fixture.Cases {
		template, err := compile(c.Template, map[string]string{"bos_token": "<s>", "eos_token": "</s>"})
		if err != nil {
			t.Errorf("%.120q: %v", c.Template, err)
			continue
		}
		for _, want := range c.Results {
			got, err := fixture.Conversations[want.Conversation].render(template, want.Generate)
			if (err != nil) != (want.Error != "") || err != nil && !strings.Contains(err.Error(), want.Error) {
				t.Errorf("%.120q: got error %v, want %q", c.Template, err, want.Error)
			} else if diff := cmp.Diff(want.Prompt, got); diff != "" {
				t.Errorf("%.120q:\n%s", c.Template, diff)
			}
		}
	}
}

func TestStrftimeNowLeavesPlainTextAlone(t *testing.T) {
	template, err := compile(`{{ strftime_now("%d %b %Y, day %-d of 12 (Monday is 1)") }}`, nil)
	if err != nil {
		t.Fatal(err)
	}
	template.now = func() time.Time { return time.Date(2031, time.March, 7, 0, 0, 0, 0, time.UTC) }
	if got, err := template.Render(hello, Options{}); got != "07 Mar 2031, day 7 of 12 (Monday is 1)" {
		t.Errorf("got %q, %v", got, err)
	}
}

type files = map[string]string

func loadFolder(t *testing.T, contents files) (*Template, error) {
	t.Helper()
	dir := t.TempDir()
	for name, text := range contents {
		if err := os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return Load(dir)
}

func renderFolder(t *testing.T, contents files) (string, error) {
	t.Helper()
	template, err := loadFolder(t, contents)
	if err != nil {
		return "", err
	}
	return template.Render(hello, Options{AddGenerationPrompt: true})
}

func TestLoadFindsTheTemplateAndItsTokens(t *testing.T) {
	const tokens = "{{ bos_token }}|{{ eos_token }}"
	for want, contents := range map[string]files{
		"config":    {configFile: `{"chat_template": "config"}`},
		"file":      {configFile: `{"chat_template": "config"}`, templateFile: "file"},
		"two\nrows": {templateFile: "\ufefftwo\r\nrows\r\n"},
		"second": {configFile: `{"chat_template": [
			{"name": "tool_use", "template": "first"}, {"name": "default", "template": "second"}]}`},
		"B|E": {templateFile: tokens, configFile: "\ufeff" +
			`{"bos_token": "B", "eos_token": {"__type": "AddedToken", "content": "E"}, "add_bos_token": true}`},
		"|E":    {templateFile: tokens, configFile: `{"bos_token": null, "eos_token": "E"}`},
		"B|map": {templateFile: tokens, configFile: `{"bos_token": "B", "eos_token": "E"}`, tokenMapFile: `{"eos_token": "map"}`},
		"|new":  {templateFile: tokens, configFile: `{"eos_token": "new", "added_tokens_decoder": {}}`, tokenMapFile: `{"eos_token": "map"}`},
	} {
		if got, err := renderFolder(t, contents); got != want || err != nil {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func TestBaseModelsHaveNoTemplate(t *testing.T) {
	for _, contents := range []files{nil, {configFile: "{}"}, {configFile: `{"chat_template": null}`}} {
		if _, err := renderFolder(t, contents); !errors.Is(err, ErrNoTemplate) {
			t.Errorf("%v: got %v", contents, err)
		}
	}
}

func TestFaultsAreErrors(t *testing.T) {
	for want, contents := range map[string]files{
		configFile + ": line 1 is not valid JSON": {configFile: `{"chat_template": "`},
		"neither a string nor a list":             {configFile: `{"chat_template": 7}`},
		`["rag"] is named "default"`:              {configFile: `{"chat_template": [{"name": "rag", "template": "x"}]}`},
		"limit of 1.0 MiB":                        {templateFile: strings.Repeat("x", maxTemplateBytes+1)},
		"line 2: {% is never closed":              {templateFile: "a\n{% if x"},
		"line 4: unknown statement":               {templateFile: "a\n{#- b\n -#}{{ 'c\n' }}{% import x %}"},
		"no endraw":                               {templateFile: "{% raw %}"},
		"more than 200 deep":                      {templateFile: "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"},
		"more than 100000":                        {templateFile: "{{ range(10000000000) }}"},
		"contains itself":                         {templateFile: "{% set n = namespace() %}{% set n.n = n %}{{ n | tojson }}"},
		"invalid operation":                       {templateFile: "{{ [] | tojson(separators=[1, 2]) }}"},
	} {
		if _, err := renderFolder(t, contents); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

// The expected texts are Jinja2's.
func TestALoopForgetsWhatAnEarlierPassSet(t *testing.T) {
	for source, want := range map[string]string{
		`{% set x = 1 %}{% for i in [1, 2] %}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}`:                                              "231",
		`{% for i in [1, 2] %}{% if loop.first %}{% set y %}a{% endset %}{% endif %}{{ y is defined }}{% endfor %}`:                      "TrueFalse",
		`{% for k, v in [[1, 2], [3, 4]] %}{% set v = v + k %}{{ v }}{% endfor %}`:                                                       "37",
		`{% set n = namespace(a=0) %}{% for i in [1, 2] %}{% set n.a = n.a + i %}{% endfor %}{{ n.a }}`:                                  "3",
		`{% set x = 0 %}{% for i in [1, 2] %}{% set x = x + i %}{% for j in [1, 2] %}{% set x = x * 3 %}{{ x }}{% endfor %}{% endfor %}`: "3366",
	} {
		template, err := compile(source, nil)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := template.Render(hello, Options{}); err != nil || got != want {
			t.Errorf("%s: got %q, %v; want %q", source, got, err, want)
		}
	}
}
