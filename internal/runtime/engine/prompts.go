package engine

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/textfile"
	"github.com/kerf/kerf/internal/yamlfile"
)

const (
	maxBatchBytes   = 256 << 20
	maxBatchPrompts = 1_000_000
)

// Prompt is either text or token ids.
type Prompt struct {
	Text   string
	Tokens []int32
	// Adapter is the folder of the prompt's own adapter, or empty.
	Adapter string
	// Line is the prompt's line in its batch file.
	Line int
}

// ReadBatch reads lines of {"prompt": text or token ids}, which may name an "adapter" too. It skips blank ones.
func ReadBatch(path string) ([]Prompt, error) {
	data, err := textfile.Read(path, maxBatchBytes)
	if err != nil {
		return nil, err
	}
	count := 0
	for range numberedLines(data) {
		count++
	}
	if count == 0 {
		return nil, fmt.Errorf("%s holds no prompts", path)
	}
	if count > maxBatchPrompts {
		return nil, fmt.Errorf("%s holds %d prompts, and the limit is %d; split it", path, count, maxBatchPrompts)
	}
	prompts := make([]Prompt, 0, count)
	for number, line := range numberedLines(data) {
		prompt, err := parseLine(line)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, number, err)
		}
		prompt.Line = number
		prompts = append(prompts, prompt)
	}
	return prompts, nil
}

// numberedLines yields the lines that are not blank.
func numberedLines(data []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		number := 0
		for ended := range bytes.Lines(data) {
			// A lone CR ends a line too, and joined files keep their byte order marks.
			for line := range bytes.SplitSeq(bytes.TrimRight(ended, "\r\n"), []byte("\r")) {
				number++
				if line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff"))); len(line) > 0 && !yield(number, line) {
					return
				}
			}
		}
	}
}

const lineForm = `each line must be {"prompt": text or a list of token ids}`

func parseLine(line []byte) (Prompt, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(line, &fields); err != nil {
		return Prompt{}, explainLine(line, err)
	}
	// A field such as max_tokens must not look as if it were obeyed.
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if known := []string{"prompt", "adapter"}; !slices.Contains(known, name) {
			return Prompt{}, fmt.Errorf("unknown field %.40q; %s", name, yamlfile.Suggest(name, known, lineForm))
		}
	}
	if repeatsField(line, fields) {
		return Prompt{}, errors.New(`a field is there twice; give each prompt a line of its own`)
	}
	prompt, err := parsePrompt(fields["prompt"])
	if folder := fields["adapter"]; folder != nil && string(folder) != "null" {
		if json.Unmarshal(folder, &prompt.Adapter) != nil || prompt.Adapter == "" {
			return Prompt{}, errors.New(`"adapter" must be the path of a folder`)
		}
	}
	return prompt, err
}

func explainLine(line []byte, err error) error {
	switch syntax, ok := errors.AsType[*json.SyntaxError](err); {
	case line[0] == '[':
		return errors.New("this is a JSON list; " + lineForm + ", with no brackets around them and no commas between")
	case bytes.HasSuffix(line, []byte("},")):
		return errors.New("a comma follows the object; remove it, as " + lineForm)
	case ok:
		return fmt.Errorf("not valid JSON: %s; %s", textfile.JSONSlip(line, syntax), lineForm)
	}
	return errors.New(lineForm)
}

func parsePrompt(value []byte) (Prompt, error) {
	var ids []json.RawMessage
	switch {
	case bytes.HasPrefix(value, []byte(`"`)):
		return parseText(value)
	case bytes.HasPrefix(value, []byte(`[`)) && json.Unmarshal(value, &ids) == nil:
		return parseTokens(ids)
	}
	return Prompt{}, errors.New(lineForm)
}

// repeatsField reports whether a valid object, whose keys have no colon, has more
// values than its fields. Each further one brings a colon.
func repeatsField(object []byte, fields map[string]json.RawMessage) bool {
	colons := len(fields)
	for _, value := range fields {
		colons += bytes.Count(value, []byte(":"))
	}
	return bytes.Count(object, []byte(":")) > colons
}

// parseText refuses half a surrogate pair, which json turns into U+FFFD.
func parseText(value []byte) (prompt Prompt, err error) {
	if err := json.Unmarshal(value, &prompt.Text); err != nil {
		return Prompt{}, err
	}
	if got := strings.Count(prompt.Text, "\ufffd"); got > 0 &&
		got > bytes.Count(value, []byte("\ufffd"))+bytes.Count(bytes.ToLower(value), []byte(`\ufffd`)) {
		return Prompt{}, errors.New(`a \u escape is half of a character; add its other half, or remove it`)
	}
	return prompt, CheckPrompt(prompt.Text)
}

// parseTokens reads each id itself, as json would take a null for zero.
func parseTokens(ids []json.RawMessage) (Prompt, error) {
	if len(ids) == 0 {
		return Prompt{}, batch.ErrEmpty
	}
	tokens := make([]int32, len(ids))
	for i, text := range ids {
		id, err := strconv.ParseInt(string(text), 10, 32)
		if errors.Is(err, strconv.ErrRange) {
			return Prompt{}, fmt.Errorf("token id %.40s is out of range", text)
		}
		if err != nil {
			return Prompt{}, fmt.Errorf("%.40s is not a token id; ids are whole numbers", text)
		}
		tokens[i] = int32(id)
	}
	return Prompt{Tokens: tokens}, nil
}
