package build

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/kerf/kerf/internal/atomicfile"
	"github.com/kerf/kerf/runtime/kernel"
)

// Write makes dir the unit's kernel folder. It leaves unchanged files alone,
// and replaces or removes only files that an earlier build wrote. Nothing in
// dir changes until every new file is ready, and the manifest changes last.
func Write(u *Unit, dir string, options Options) error {
	old, err := survey(dir)
	if err != nil {
		return err
	}
	want, err := u.sources(dir)
	if err != nil {
		return err
	}
	images, err := u.perKernel(".ptx", PTXCompiler(os.DirFS(dir), options.Reuse))
	if err != nil {
		return err
	}
	maps.Copy(want, images)
	if want, err = u.packAll(want); err != nil {
		return err
	}

	changed, err := changes(dir, want, old)
	if err != nil {
		return err
	}
	if err := install(dir, changed); err != nil {
		return err
	}
	for name := range old.marked {
		if want[name] == nil {
			err = errors.Join(err, os.Remove(filepath.Join(dir, name)))
		}
	}
	return err
}

// changes returns the wanted files that dir lacks or holds in another form.
func changes(dir string, want files, old *earlierBuild) (files, error) {
	changed := files{}
	for _, name := range sortedKeys(want) {
		path := filepath.Join(dir, name)
		switch have, err := os.ReadFile(path); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return nil, err
		case bytes.Equal(have, want[name]):
			continue
		case !old.wrote(name, have):
			return nil, fmt.Errorf("%s was not written by kerfc and would be overwritten; move it or choose another folder", path)
		}
		changed[name] = want[name]
	}
	return changed, nil
}

// install writes the files beside their places first, so that a full disk changes nothing.
func install(dir string, changed files) error {
	if len(changed) == 0 {
		return nil
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	stage, err := os.MkdirTemp(dir, ".kerfc-")
	if err != nil {
		return fmt.Errorf("cannot write in %s: %w", dir, errors.Unwrap(err))
	}
	defer func() { _ = os.RemoveAll(stage) }()

	names := sortedKeys(changed)
	if i := slices.Index(names, kernel.ManifestFile); i >= 0 {
		names = append(slices.Delete(names, i, i+1), kernel.ManifestFile)
	}
	for _, name := range names {
		if err := atomicfile.Write(filepath.Join(stage, name), changed[name]); err != nil {
			return err
		}
	}
	for _, name := range names {
		if err := os.Rename(filepath.Join(stage, name), filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}
