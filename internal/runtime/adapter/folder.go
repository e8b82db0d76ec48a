// Package adapter reads PEFT's LoRA folders, and keeps the adapters in host memory and in a back end's slots.
package adapter

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/dustin/go-humanize"
)

// The files of a folder.
const (
	ConfigFile  = "adapter_config.json"
	TensorsFile = "adapter_model.safetensors"
	pickleFile  = "adapter_model.bin"
)

// Folder is where an adapter is saved. No error of this package repeats its paths, so clients may see them all.
type Folder struct {
	// Root, unless empty, is a folder that neither Path nor any link may leave. Path is then relative to it.
	Root, Path string
}

// ErrOutside refuses a path that leaves its root.
var ErrOutside = errors.New("the path leads outside the folder of adapters")

// Within returns the folder that a client means by a path: one relative to root, or an absolute one under it.
// It looks at nothing but root, so its answer says nothing about other files.
func Within(root, path string) (Folder, error) {
	if filepath.IsAbs(path) {
		path = relativeTo(root, path)
	}
	if !filepath.IsLocal(path) {
		return Folder{}, ErrOutside
	}
	return Folder{Root: root, Path: filepath.Clean(path)}, nil
}

// relativeTo knows root both as it was given and with its links followed.
func relativeTo(root, path string) string {
	given, _ := filepath.Abs(root) // after a failure, no path is under it
	resolved, _ := filepath.EvalSymlinks(given)
	for _, base := range []string{given, resolved} {
		if relative, err := filepath.Rel(base, path); err == nil && filepath.IsLocal(relative) {
			return relative
		}
	}
	return path
}

func (f Folder) open(name string) (*os.File, error) {
	// Without O_NONBLOCK, opening a FIFO would wait for its writer.
	const flags = os.O_RDONLY | syscall.O_NONBLOCK
	path := filepath.Join(f.Path, name)
	if f.Root == "" {
		return os.OpenFile(path, flags, 0)
	}
	root, err := os.OpenRoot(f.Root)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return root.OpenFile(path, flags, 0)
}

func (f Folder) has(name string) bool {
	file, err := f.open(name)
	return err == nil && file.Close() == nil
}

// read copies a file. A mapping would fault if someone cut the file short meanwhile.
func (f Folder) read(name string, limit int64) ([]byte, error) {
	file, err := f.open(name)
	if err != nil {
		return nil, withoutPath(name, err)
	}
	defer file.Close()
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, withoutPath(name, err)
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", name)
	case info.Size() > limit:
		return nil, fmt.Errorf("%s is %w of %s", name, errTooLarge, humanize.IBytes(uint64(limit)))
	}
	data := make([]byte, info.Size())
	if _, err := io.ReadFull(file, data); err != nil {
		return nil, withoutPath(name, err)
	}
	return data, nil
}

var errTooLarge = errors.New("larger than the limit")

func withoutPath(name string, err error) error {
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	return fmt.Errorf("cannot read %s: %w", name, err)
}
