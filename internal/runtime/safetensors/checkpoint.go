package safetensors

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/edsrzf/mmap-go"

	"github.com/kerf/kerf/internal/runtime/vmem"
	"github.com/kerf/kerf/internal/textfile"
)

// Checkpoint is a model's memory-mapped tensors.
type Checkpoint struct {
	tensors  map[string]Tensor
	mappings []mmap.MMap
}

// Open maps the weights in a model folder: one file, or the shards that an index lists.
func Open(dir string) (*Checkpoint, error) {
	c := &Checkpoint{}
	var err error
	c.tensors, err = c.mapFile(filepath.Join(dir, SingleFile))
	if errors.Is(err, fs.ErrNotExist) {
		c.tensors, err = c.mapShards(dir)
	}
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

// OpenFile maps one file, whatever its name.
func OpenFile(path string) (*Checkpoint, error) {
	c := &Checkpoint{}
	var err error
	if c.tensors, err = c.mapFile(path); err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

// Tensor returns the tensor of that name.
func (c *Checkpoint) Tensor(name string) (Tensor, bool) {
	tensor, ok := c.tensors[name]
	return tensor, ok
}

// Names returns the names of all tensors, sorted.
func (c *Checkpoint) Names() []string {
	return slices.Sorted(maps.Keys(c.tensors))
}

// Evict takes what has been read out of resident memory. The tensors stay valid.
func (c *Checkpoint) Evict() {
	for _, mapping := range c.mappings {
		vmem.Evict(mapping)
	}
}

// Close unmaps the files. No tensor's Data may be used afterwards.
func (c *Checkpoint) Close() error {
	var err error
	for _, mapping := range c.mappings {
		err = errors.Join(err, mapping.Unmap())
	}
	*c = Checkpoint{}
	return err
}

func (c *Checkpoint) mapShards(dir string) (map[string]Tensor, error) {
	index, err := ReadIndex(filepath.Join(dir, IndexFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, explainNoWeights(dir)
	}
	if err != nil {
		return nil, err
	}
	shards := map[string]map[string]Tensor{}
	for _, shard := range index.Shards() {
		shards[shard], err = c.mapFile(filepath.Join(dir, shard))
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%s: shard %s is missing, though %s lists it; download it again", dir, shard, IndexFile)
		}
		if err != nil {
			return nil, err
		}
	}
	tensors := make(map[string]Tensor, len(index))
	for _, name := range slices.Sorted(maps.Keys(index)) {
		tensor, ok := shards[index[name]][name]
		if !ok {
			return nil, fmt.Errorf("%s: shard %s lacks tensor %q, though %s lists it there", dir, index[name], name, IndexFile)
		}
		tensors[name] = tensor
	}
	return tensors, nil
}

func (c *Checkpoint) mapFile(path string) (map[string]Tensor, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, textfile.ExplainLink(path, err)
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a file", path)
	case info.Size() == 0: // which cannot be mapped
		return nil, fmt.Errorf("%s: %w", path, truncatedTo(0))
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()

	mapping, err := mmap.MapRegion(file, int(info.Size()), mmap.RDONLY, 0, 0)
	if err != nil {
		return nil, fmt.Errorf("%s: cannot map the file into memory: %w", path, err)
	}
	vmem.PreferHugePages(mapping)
	c.mappings = append(c.mappings, mapping)
	tensors, err := Parse(mapping)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return tensors, nil
}

// explainNoWeights says what a folder holds in place of weights that Kerf can read.
func explainNoWeights(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, suspect := range []struct{ pattern, advice string }{
		{"model-*.safetensors", "is a shard, but " + IndexFile + " is missing; download it too"},
		{"*.safetensors", "is not read, as the weights must be named " + SingleFile + " and be as transformers saves them"},
		{"pytorch_model*.bin", "is a PyTorch pickle, which Kerf does not read; convert it with save_pretrained in transformers"},
		{"*.gguf", "is GGUF, which Kerf does not read; use the model's safetensors release"},
	} {
		for _, entry := range entries {
			if found, _ := filepath.Match(suspect.pattern, entry.Name()); found {
				return fmt.Errorf("%s: %s %s", dir, entry.Name(), suspect.advice)
			}
		}
	}
	return fmt.Errorf("%s has no weights: neither %s nor %s is there", dir, SingleFile, IndexFile)
}
