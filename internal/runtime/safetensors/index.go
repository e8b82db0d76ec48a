package safetensors

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/kerf/kerf/internal/textfile"
)

// The names under which a model folder keeps its weights. The single file wins, as in transformers.
const (
	SingleFile = "model.safetensors"
	IndexFile  = "model.safetensors.index.json"
)

const maxIndexBytes = 64 << 20

// Index maps each tensor of a sharded checkpoint to its file.
type Index map[string]string

// ReadIndex reads an index file. Every shard that it returns lies inside the index's folder.
func ReadIndex(path string) (Index, error) {
	text, err := textfile.Read(path, maxIndexBytes)
	if err != nil {
		return nil, err
	}
	var file struct {
		Index Index `json:"weight_map"`
	}
	if err := textfile.UnmarshalJSON(text, &file); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if len(file.Index) == 0 {
		return nil, fmt.Errorf("%s: weight_map lists no tensors", path)
	}
	for _, shard := range file.Index.Shards() {
		if _, err := filepath.Localize(shard); err != nil {
			return nil, fmt.Errorf("%s: shard %q is not a file inside the model's folder", path, shard)
		}
	}
	return file.Index, nil
}

// Shards returns the index's distinct files, sorted, as slash-separated relative paths.
func (x Index) Shards() []string {
	return slices.Compact(slices.Sorted(maps.Values(x)))
}
