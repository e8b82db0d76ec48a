package build

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kerf/kerf/internal/gen/ptx"
)

// Drift lists how dir differs from the unit's kernel folder, in lines such as
// "stale: NAME", "missing: NAME" and "orphaned: NAME". It needs no llc.
func Drift(u *Unit, dir string) ([]string, error) {
	current, err := u.recognisers(dir)
	if err != nil {
		return nil, err
	}
	var drift []string
	for name, isCurrent := range current {
		switch have, err := os.ReadFile(filepath.Join(dir, name)); {
		case errors.Is(err, fs.ErrNotExist):
			drift = append(drift, "missing: "+name)
		case err != nil:
			return nil, err
		case !isCurrent(have):
			drift = append(drift, "stale: "+name)
		}
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		name := entry.Name()
		if ext := filepath.Ext(strings.TrimSuffix(name, gzipExtension)); current[name] == nil && (ext == ".ptx" || ext == ".cu" || hasBanner(dir, name)) {
			drift = append(drift, "orphaned: "+name)
		}
	}
	slices.Sort(drift)
	return drift, nil
}

// recognisers returns, for each file of the folder, a test of whether a content is up to date.
func (u *Unit) recognisers(dir string) (map[string]func([]byte) bool, error) {
	sources, err := u.sources(dir)
	if err != nil {
		return nil, err
	}
	tests := map[string]func([]byte) bool{}
	add := func(name string, isCurrent func(text []byte) bool) {
		tests[name] = func(have []byte) bool {
			_, reader := unpacked(name, bytes.NewReader(have))
			text, err := io.ReadAll(reader)
			// What a checkout or an editor on Windows adds is no drift.
			text = bytes.ReplaceAll(bytes.TrimPrefix(text, []byte("\ufeff")), []byte("\r\n"), []byte("\n"))
			return err == nil && isCurrent(text)
		}
	}
	for name, want := range sources {
		add(u.storedName(name, len(want)), func(text []byte) bool { return bytes.Equal(text, want) })
	}
	for _, k := range u.Kernels {
		module, err := ptx.Lower(k)
		if err != nil {
			return nil, err
		}
		add(u.ptxName(k.Name), module.Produced)
	}
	return tests, nil
}
