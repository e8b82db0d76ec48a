package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kerf/kerf/internal/textfile"
)

const (
	templateFile     = "chat_template.jinja"
	toolUseFile      = "additional_chat_templates/tool_use.jinja"
	defaultName      = "default"
	toolUseName      = "tool_use"
	configFile       = "tokenizer_config.json"
	tokenMapFile     = "special_tokens_map.json"
	maxTemplateBytes = 1 << 20
	maxConfigBytes   = 64 << 20
)

// fields is a JSON object whose values have not been read yet.
type fields map[string]json.RawMessage

// origin is a template's text and the file that holds it.
type origin struct{ source, path string }

// Load reads a model folder's chat template, and the one named tool_use if it has one, from their
// own files or else from tokenizer_config.json.
func Load(dir string) (*Template, error) {
	config, err := readFields(filepath.Join(dir, configFile))
	if err != nil {
		return nil, err
	}
	named, err := findSources(dir, config)
	if err != nil {
		return nil, err
	}
	plain, tools := named[defaultName], named[toolUseName]
	if plain.source == "" {
		return nil, ErrNoTemplate
	}
	if max(len(plain.source), len(tools.source)) > maxTemplateBytes {
		return nil, fmt.Errorf("%s: the chat template is larger than the limit of 1 MiB", plain.path)
	}
	tokens, err := specialTokens(dir, config)
	if err != nil {
		return nil, err
	}
	template, err := compile(plain.source, tokens)
	if err != nil {
		return nil, fmt.Errorf("%s: chat template: %w", plain.path, err)
	}
	if tools.source == "" {
		return template, nil
	}
	if template.toolUse, err = compile(tools.source, tokens); err != nil {
		template.toolUse = &Template{source: tools.source, fault: fmt.Errorf("chat template %s: %w", toolUseName, err)}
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
	if err := textfile.UnmarshalJSON(text, &f); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

// findSources returns the templates by name. As in transformers, files replace all that the configuration has.
func findSources(dir string, config fields) (map[string]origin, error) {
	named := map[string]origin{}
	for name, file := range map[string]string{defaultName: templateFile, toolUseName: toolUseFile} {
		path := filepath.Join(dir, file)
		if text, err := textfile.Read(path, maxTemplateBytes); err == nil {
			named[name] = origin{string(text), path}
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	if _, ok := named[defaultName]; ok {
		return named, nil
	}
	return configuredSources(filepath.Join(dir, configFile), config["chat_template"])
}

func configuredSources(path string, field json.RawMessage) (map[string]origin, error) {
	var source string
	if field == nil || json.Unmarshal(field, &source) == nil {
		return map[string]origin{defaultName: {source, path}}, nil
	}
	var list []struct{ Name, Template string }
	if json.Unmarshal(field, &list) != nil {
		return nil, fmt.Errorf("%s: chat_template is neither a string nor a list of named templates", path)
	}
	named := map[string]origin{}
	for _, entry := range list {
		named[entry.Name] = origin{entry.Template, path}
	}
	if _, ok := named[defaultName]; !ok {
		return nil, fmt.Errorf("%s: none of the chat templates %q is named %q", path, slices.Sorted(maps.Keys(named)), defaultName)
	}
	return named, nil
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
