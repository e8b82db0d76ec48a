package adapter

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/safetensors"
)

// Digest is the same for two adapters only if their pairs are. Names and folders are no part of it.
type Digest = [sha256.Size]byte

// Base is the model that adapters must suit.
type Base struct {
	Shape *model.Shape
	// Weights is read only for a folder that holds its own copy of the embedding or the head.
	Weights *model.Weights
}

// Content is what a folder holds.
type Content struct {
	model.Adapter
	Digest Digest
	// Rank is the highest of any pair.
	Rank int
}

// Rank returns the highest rank of a folder's pairs. It checks the config, and reads nothing else.
func Rank(folder Folder, shape *model.Shape) (int, error) {
	targets, err := readTargets(folder, shape)
	return highestRank(targets), err
}

func readTargets(folder Folder, shape *model.Shape) ([]target, error) {
	c, err := readConfig(folder)
	if err != nil {
		return nil, err
	}
	return c.choose(shape)
}

// Read reads and checks a folder. An error matches fs.ErrNotExist if a file is missing.
func Read(folder Folder, base Base, maxRank int) (*Content, error) {
	targets, err := readTargets(folder, base.Shape)
	if err != nil {
		return nil, err
	}
	content := &Content{Rank: highestRank(targets)}
	if content.Rank > maxRank {
		return nil, fmt.Errorf("the adapter's rank is %d, and --max-lora-rank is %d", content.Rank, maxRank)
	}
	file, err := readTensors(folder, largestFile(base.Shape, maxRank))
	if err != nil {
		return nil, err
	}
	if content.Adapter, err = file.adapter(targets, base); err != nil {
		return nil, fmt.Errorf("%s: %w", TensorsFile, err)
	}
	content.Digest = digest(&content.Adapter, targets)
	return content, nil
}

// largestFile has float32 pairs on every module, and copies of the embedding and the head.
func largestFile(shape *model.Shape, rank int) int64 {
	const slack = 16 << 20
	values := 2 * int64(shape.Vocab) * int64(shape.Hidden)
	for _, t := range modulesOf(shape) {
		values += int64(rank) * int64(t.inputs+t.outputs)
	}
	return 4*values + slack
}

func readTensors(folder Folder, limit int64) (tensors, error) {
	data, err := folder.read(TensorsFile, limit)
	switch {
	case errors.Is(err, fs.ErrNotExist) && folder.has(pickleFile):
		return nil, fmt.Errorf("%s is a PyTorch pickle, which Kerf does not read; load it in PEFT and call save_pretrained, which writes %s", pickleFile, TensorsFile)
	case errors.Is(err, errTooLarge):
		return nil, fmt.Errorf("%w; %s", err, otherModel)
	case err != nil:
		return nil, err
	}
	file, err := safetensors.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %.400s", TensorsFile, err.Error())
	}
	return file, nil
}

func digest(a *model.Adapter, targets []target) Digest {
	hash := sha256.New()
	for i := range targets {
		pair := targets[i].in(a)
		_, _ = fmt.Fprintf(hash, "%s %x\n", targets[i].name, pair.Scale) // a hash never fails
		for _, m := range []*model.Matrix{&pair.Down, &pair.Up} {
			_, _ = fmt.Fprintln(hash, m.Rows, m.Cols, int(m.DType))
			hash.Write(m.Data)
		}
	}
	return Digest(hash.Sum(nil))
}
