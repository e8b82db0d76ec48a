package tokenizer

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/kerf/kerf/internal/textfile"
)

const configName = "tokenizer_config.json"

// readExtraTokens returns the added tokens that tokenizer_config.json lists, in order.
// Some checkpoints declare their chat tokens only there.
func readExtraTokens(dir string) ([]addedToken, error) {
	path := filepath.Join(dir, configName)
	text, err := textfile.Read(path, maxFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var config struct {
		Tokens map[int]addedToken `json:"added_tokens_decoder"`
	}
	if err := textfile.UnmarshalJSON(text, &config); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var tokens []addedToken
	for _, id := range slices.Sorted(maps.Keys(config.Tokens)) {
		tokens = append(tokens, config.Tokens[id])
	}
	return tokens, nil
}

// addExtraTokens does as transformers does: a known token keeps its id and takes the configuration's
// options, and a new one gets the next free id.
func (f *file) addExtraTokens(extras []addedToken) {
	var next int32
	for _, id := range f.Model.Vocab {
		next = max(next, id+1)
	}
	position := map[string]int{}
	for i, token := range f.AddedTokens {
		position[token.Content], next = i, max(next, token.ID+1)
	}
	for _, token := range extras {
		if i, ok := position[token.Content]; ok {
			token.ID = f.AddedTokens[i].ID
			f.AddedTokens[i] = token
			continue
		}
		var known bool
		if token.ID, known = f.Model.Vocab[token.Content]; !known {
			token.ID = next
			next++
		}
		position[token.Content] = len(f.AddedTokens)
		f.AddedTokens = append(f.AddedTokens, token)
	}
}
