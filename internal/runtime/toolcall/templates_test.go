package toolcall

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/runtime/chat"
)

var templates = flag.String("templates", "testdata", "a folder of .jinja chat templates that write tool calls")

// A template writes past calls as its model was trained to write new ones.
func TestCallsThatTemplatesWriteAreReadBack(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(*templates, "*.jinja"))
	if len(paths) == 0 {
		t.Fatalf("%s has no templates", *templates)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			template, rng := loadTemplate(t, path), rand.New(rand.NewPCG(3, 4))
			for range 200 {
				readBack(t, template, rng)
			}
		})
	}
}

func loadTemplate(t *testing.T, path string) *chat.Template {
	t.Helper()
	dir := t.TempDir()
	source, err := os.ReadFile(path)
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "chat_template.jinja"), source, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	template, err := chat.Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return template
}

type members = map[string]any

func readBack(t *testing.T, template *chat.Template, rng *rand.Rand) {
	t.Helper()
	var tools, want, got []members
	answer := chat.Message{Role: "assistant"}
	for i := range 1 + rng.IntN(3) {
		name, arguments, properties := fmt.Sprint("get-file_", i), members{}, members{}
		for j := range rng.IntN(5) {
			key := fmt.Sprint("key_", j)
			value, kind := randomValue(rng, 2)
			arguments[key], properties[key] = value, members{"type": kind, "description": "A value"}
		}
		parameters := members{"type": "object", "properties": properties}
		tools = append(tools, members{"type": "function", "function": members{"name": name, "description": "A tool", "parameters": parameters}})
		answer.ToolCalls = append(answer.ToolCalls, chat.ToolCall{ID: name, Name: name, Arguments: string(encode(t, arguments))})
		want = append(want, members{name: arguments})
	}
	const question = "Which files are there?"
	prompt, err := template.Render([]chat.Message{{Role: "user", Content: question}, answer}, chat.Options{Tools: encode(t, tools)})
	if err != nil {
		t.Fatal(err)
	}
	_, written, _ := strings.Cut(prompt, question)
	for _, piece := range parse(t, NewParser(Detect(template.Source()), ReadTypes(encode(t, tools))), written) {
		var arguments members
		if piece.Call != nil && json.Unmarshal([]byte(piece.Call.Arguments), &arguments) == nil {
			got = append(got, members{piece.Call.Name: arguments})
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%q:\n%s", written, diff)
	}
}

func encode(t *testing.T, value any) []byte {
	t.Helper()
	text, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func randomValue(rng *rand.Rand, depth int) (value any, kind string) {
	switch rng.IntN(6 + 2*min(depth, 1)) {
	case 0:
		return nil, "null"
	case 1:
		return rng.IntN(2) == 0, "boolean"
	case 2:
		return []float64{0, -3, 2.5, 1e-7, 1e21}[rng.IntN(5)], "number"
	case 6:
		list := []any{}
		for range rng.IntN(3) {
			item, _ := randomValue(rng, depth-1)
			list = append(list, item)
		}
		return list, "array"
	case 7:
		inner := members{}
		for i := range rng.IntN(3) {
			inner[fmt.Sprint("inner ", i)], _ = randomValue(rng, depth-1)
		}
		return inner, "object"
	}
	fragments := []string{"12", "true", "None", "null", "\n", " ", `"`, `\`, "{}", "a:b,", "]", "<b>", "&amp;", "锯😀", hermesOpen, hermesClose}
	var written strings.Builder
	for range rng.IntN(4) {
		written.WriteString(fragments[rng.IntN(len(fragments))])
	}
	return written.String(), "string"
}
