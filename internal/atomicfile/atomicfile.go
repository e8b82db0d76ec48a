// Package atomicfile replaces files so that a reader sees the old content or the new, never a part.
package atomicfile

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Write replaces the file at path with data. The folder must exist.
func Write(path string, data []byte) error {
	return WriteFunc(path, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// Target returns the file that a write to path replaces: the one that it links to, if there is one.
func Target(path string) string {
	linked, _ := filepath.EvalSymlinks(path)
	return cmp.Or(linked, path)
}

// WriteFunc replaces the file at path with what fill writes. If fill fails, the old file stays.
func WriteFunc(path string, fill func(io.Writer) error) error {
	// Renaming would put a file in the place of a pipe or a device, such as /dev/stdout.
	if old, err := os.Stat(path); err == nil && !old.Mode().IsRegular() {
		return fmt.Errorf("write %s: it is not a plain file", path)
	}
	target := Target(path)
	temp := filepath.Join(filepath.Dir(target), ".tmp-"+rand.Text())
	if err := replace(target, temp, fill); err != nil {
		_ = os.Remove(temp)
		if cause := errors.Unwrap(err); cause != nil && mentions(err, temp) {
			err = cause
		}
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

func replace(path, temp string, fill func(io.Writer) error) error {
	// Unlike os.CreateTemp, this leaves a new file's permissions to the umask.
	file, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	defer file.Close()

	if old, err := os.Stat(path); err == nil {
		_ = file.Chmod(old.Mode().Perm()) // Some file systems have no permissions.
	}
	if err := fill(file); err != nil {
		return err
	}
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(temp, path)
}

// mentions reports whether err is about the temporary file, whose name means nothing to a user.
func mentions(err error, temp string) bool {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return e.Path == temp
	}
	e, ok := errors.AsType[*os.LinkError](err)
	return ok && e.Old == temp
}
