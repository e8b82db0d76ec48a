package build

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/kerf/kerf/internal/gen/bind"
	"github.com/kerf/kerf/internal/templates"
	"github.com/kerf/kerf/runtime/kernel"
)

// earlierBuild tells a folder's generated files from the user's own.
type earlierBuild struct {
	// marked holds the files that start with their own banner.
	marked map[string]bool
	// listed holds the files that the manifest implies, which may have lost their banner to damage.
	listed map[string]bool
}

func survey(dir string) (*earlierBuild, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	old := &earlierBuild{marked: map[string]bool{}, listed: map[string]bool{}}
	for _, entry := range entries {
		if entry.Type().IsRegular() && hasBanner(dir, entry.Name()) {
			old.marked[entry.Name()] = true
			old.listed[kernel.ManifestFile] = true
		}
	}
	if lib, err := kernel.Open(os.DirFS(dir)); err == nil {
		for _, k := range lib.Kernels {
			for _, name := range []string{k.Name + ".ptx", k.Name + ".cu", bind.File, kernel.ManifestFile} {
				old.listed[name] = true
			}
		}
	}
	return old, nil
}

func (old *earlierBuild) wrote(name string) bool { return old.marked[name] || old.listed[name] }

func hasBanner(dir, name string) bool {
	file, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		return false
	}
	defer file.Close()
	// Without its line ending, which a checkout may have changed.
	banner := strings.TrimSpace(templates.Banner(name))
	start := make([]byte, len(banner))
	_, err = io.ReadFull(file, start)
	return err == nil && string(start) == banner
}
