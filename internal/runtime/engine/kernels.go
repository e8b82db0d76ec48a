package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/runtime/attend"
	"github.com/kerf/kerf/runtime/kernel"
)

// OpenLibrary joins kernel folders and, after them, the built-in kernels.
func OpenLibrary(folders []string) (*kernel.Library, error) {
	var all []fs.FS
	for _, folder := range folders {
		// Opened alone first, so that an error can name the folder.
		if _, err := kernel.Open(os.DirFS(folder)); err != nil {
			return nil, fmt.Errorf("--kernels %s: %w", shellescape.Quote(folder), err)
		}
		all = append(all, os.DirFS(folder))
	}
	return kernel.Open(append(all, generated.Files)...)
}

// Formats finds the formats that kv names: one for both, or KEYS/VALUES.
func Formats(lib *kernel.Library, kv string) (keys, values *kernel.Format, err error) {
	keyName, valueName, split := strings.Cut(kv, "/")
	if !split {
		valueName = keyName
	}
	if keys, err = findFormat(lib, keyName); err != nil {
		return nil, nil, err
	}
	values, err = findFormat(lib, valueName)
	return keys, values, err
}

func findFormat(lib *kernel.Library, name string) (*kernel.Format, error) {
	if format := lib.Format(name); format != nil {
		return format, nil
	}
	var known []string
	for _, format := range lib.Formats {
		if !slices.Contains(known, format.Name) {
			known = append(known, format.Name)
		}
	}
	return nil, fmt.Errorf("--kv: no format is named %q; give one of %s, two of them as KEYS/VALUES, "+
		"or --kernels with a folder that has it", name, strings.Join(known, ", "))
}

// Attention finds the GPU kernels for the model's cache, or says how to make them.
func (m *Model) Attention() (*kernel.Attention, error) {
	shape := m.Config.Shape
	entry, err := attend.Find(m.Library, shape.HeadDim, shape.Heads/shape.KVHeads, m.Keys.Name, m.Values.Name)
	if _, missing := errors.AsType[*attend.MissingError](err); missing {
		return nil, fmt.Errorf("%w. Build it with\n"+
			"  kerfc spec %s --kv %s > spec.yaml\n"+
			"  kerfc build spec.yaml -o kernels\n"+
			"and run again with --kernels kernels, or with --device cpu",
			err, shellescape.Quote(m.options.Model), shellescape.Quote(m.options.KV))
	}
	return entry, err
}
