package build

import (
	gobuild "go/build"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/kerf/kerf/internal/gen/bind"
)

// packageName returns the package of the bindings in dir. A folder holds one
// package, so that of the user's Go files there comes before the folder's name.
func packageName(dir string) (string, error) {
	context := gobuild.Default
	context.ReadDir = filesBesideBindings
	// The name is set even if some file is faulty, which is no concern of this build.
	if found, _ := context.ImportDir(dir, 0); found.Name != "" {
		return found.Name, nil
	}
	absolute, err := filepath.Abs(dir)
	return bind.PackageName(filepath.Base(absolute)), err
}

func filesBesideBindings(dir string) ([]fs.FileInfo, error) {
	entries, err := os.ReadDir(dir)
	var infos []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && entry.Name() != bind.File {
			infos = append(infos, info)
		}
	}
	return infos, err
}
