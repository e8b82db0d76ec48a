package llm_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kerf/kerf/runtime/llm"
)

// byteModel has a token for each byte, so many of its tokens are parts of characters.
const byteModel = "../../internal/runtime/cpu/testdata/trains"

func TestTheTokensTextsAddUpToTheAnswer(t *testing.T) {
	model := open(t, byteModel)
	for seed := range uint64(8) {
		tokens, err := answer(t.Context(), model, llm.Request{Prompt: []int32{40, 41}, MaxTokens: 30, Temperature: 3, Seed: seed})
		if err != nil {
			t.Fatal(err)
		}
		var ids []int32
		var got strings.Builder
		for _, token := range tokens {
			ids = append(ids, token.ID)
			got.WriteString(token.Text)
		}
		if want, err := model.Decode(ids); err != nil || want == "" || got.String() != want {
			t.Errorf("seed %d: got %q, want %q (%v)", seed, got.String(), want, err)
		}
	}
}

func TestAChatGoesThroughTheTemplate(t *testing.T) {
	messages := []llm.Message{{Role: "system", Content: "Be brief."}, {Role: "user", Content: "Hi"}}
	for dir, want := range map[string]string{llama: "tokenizer.json", byteModel: "no chat template"} {
		if _, err := open(t, dir).EncodeChat(messages); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(byteModel)); err != nil {
		t.Fatal(err)
	}
	const template = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}{{ '>' if add_generation_prompt }}"
	if err := os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte(template), 0o600); err != nil {
		t.Fatal(err)
	}
	model := open(t, dir)
	ids, err := model.EncodeChat(messages)
	if got, _ := model.Decode(ids); err != nil || got != "[system]Be brief.[user]Hi>" {
		t.Errorf("got %q (%v)", got, err)
	}
}
