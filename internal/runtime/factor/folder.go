package factor

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/kerf/kerf/internal/atomicfile"
	"github.com/kerf/kerf/internal/runtime/hub"
	"github.com/kerf/kerf/internal/runtime/model"
)

// draft is a hidden folder that becomes the output once it is whole.
type draft struct {
	dir, output string
	// inside says that the output was an empty folder already. It may be a mount
	// point or a shell's working folder, so it is filled rather than replaced.
	inside bool
}

func newDraft(output string) (*draft, error) {
	if output == "" {
		return nil, errors.New("-o is empty; give a new folder")
	}
	d, parent := &draft{output: filepath.Clean(output)}, filepath.Dir(filepath.Clean(output))
	if _, err := os.Lstat(d.output); err == nil {
		if entries, err := os.ReadDir(d.output); err != nil || len(entries) > 0 {
			return nil, fmt.Errorf("-o: %s exists and is not an empty folder; give a new folder", output)
		}
		d.inside, parent = true, d.output
	}
	d.dir = filepath.Join(parent, ".tmp-"+rand.Text())
	if err := os.MkdirAll(d.dir, 0o777); err != nil {
		return nil, fmt.Errorf("write %s: %w", output, errors.Unwrap(err))
	}
	return d, nil
}

// copyCompanions copies the tokenizer, the chat templates and the generation config, as far as source has them.
func (d *draft) copyCompanions(source string) error {
	for _, name := range hub.Files(hub.Config | hub.Tokenizer) {
		data, err := os.ReadFile(filepath.Join(source, name))
		if name == model.ConfigFile || errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		path := filepath.Join(d.dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		if err := atomicfile.Write(path, data); err != nil {
			return err
		}
	}
	return nil
}

func (d *draft) publish() error {
	if !d.inside {
		return os.Rename(d.dir, d.output)
	}
	if others, err := os.ReadDir(d.output); err != nil || len(others) > 1 {
		return fmt.Errorf("-o: %s is no longer empty", d.output)
	}
	entries, err := os.ReadDir(d.dir)
	if err != nil {
		return err
	}
	// A folder is no model until it has a config.
	for _, entry := range slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return e.Name() == model.ConfigFile }) {
		if err := d.moveUp(entry.Name()); err != nil {
			return err
		}
	}
	return d.moveUp(model.ConfigFile)
}

func (d *draft) moveUp(name string) error {
	return os.Rename(filepath.Join(d.dir, name), filepath.Join(d.output, name))
}

// discard removes what was not published.
func (d *draft) discard() { _ = os.RemoveAll(d.dir) }
