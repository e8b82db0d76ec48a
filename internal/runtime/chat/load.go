package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"strings"

	"github.com/kerf/kerf/internal/textfile"
)

const (
	templateFile     = "chat_template.jinja"
	configFile       = "tokenizer_config.json"
	tokenMapFile     = "special_tokens_map.json"
	maxTemplateBytes = 1 << 20
	maxConfigBytes   = 64 << 20
)

// fields is a JSON object whose values have not been read yet.
type fields map[string]json.RawMessage

// Load reads a model folder's chat template from chat_template.jinja, or else from tokenizer_config.json.
func Load(dir string) (*Template, error) {
	config, err := readFields(filepath.Join(dir, configFile))
	if err != nil {
		return nil, err
	}
	source, path, err := findSource(dir, config)
	switch {
	case err != nil:
		return nil, err
	case source == "":
		return nil, ErrNoTemplate
	case len(source) > maxTemplateBytes:
		return nil, fmt.Errorf("%s: the chat template is larger than the limit of 1 MiB", path)
	}
	tokens, err := specialTokens(dir, config)
	if err != nil {
		return nil, err
	}
	template, err := compile(source, tokens)
	if err != nil {
		return nil, fmt.Errorf("%s: chat template: %w", path, err)
	}
	return template, nil
}

// readFields reads a JSON file. A missing file has no fields.
func readFields(path string) (fields, error) {
	text, err := textfile.Read(path, maxConfigBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var f fields
	if err := json.Unmarshal(text, &f); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

func findSource(dir string, config fields) (source, path string, err error) {
	path = filepath.Join(dir, templateFile)
	if text, err := textfile.Read(path, maxTemplateBytes); !errors.Is(err, fs.ErrNotExist) {
		return string(text), path, err
	}
	path = filepath.Join(dir, configFile)
	field := config["chat_template"]
	if field == nil || json.Unmarshal(field, &source) == nil {
		return source, path, nil
	}
	var named []struct{ Name, Template string }
	if json.Unmarshal(field, &named) != nil {
		return "", path, fmt.Errorf("%s: chat_template is neither a string nor a list of named templates", path)
	}
	var names []string
	for _, entry := range named {
		if entry.Name == "default" {
			return entry.Template, path, nil
		}
		names = append(names, entry.Name)
	}
	return "", path, fmt.Errorf(`%s: none of the chat templates %q is named "default"`, path, names)
}

// specialTokens returns the *_token fields, each of which is a string or an object with a content.
// As in transformers, special_tokens_map.json overrides a configuration that predates added_tokens_decoder.
func specialTokens(dir string, config fields) (map[string]string, error) {
	merged := fields{}
	maps.Copy(merged, config)
	if config["added_tokens_decoder"] == nil {
		legacy, err := readFields(filepath.Join(dir, tokenMapFile))
		if err != nil {
			return nil, err
		}
		maps.Copy(merged, legacy)
	}
	tokens := map[string]string{}
	for name, field := range merged {
		if !strings.HasSuffix(name, "_token") {
			continue
		}
		var token struct{ Content string }
		// Switches such as add_bos_token have the suffix too, and fit neither form.
		if (json.Unmarshal(field, &token.Content) == nil || json.Unmarshal(field, &token) == nil) && token.Content != "" {
			tokens[name] = token.Content
		}
	}
	return tokens, nil
}
