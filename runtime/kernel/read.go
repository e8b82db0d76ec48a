package kernel

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
)

// maxFileBytes is far above any manifest or kernel, and stops a gzip that never ends.
const maxFileBytes = 64 << 20

// readFile unpacks a .gz file, and drops a byte order mark.
func readFile(folder fs.FS, name string) ([]byte, error) {
	file, err := folder.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var content io.Reader = file
	if path.Ext(name) == ".gz" {
		if content, err = gzip.NewReader(file); err != nil {
			return nil, err
		}
	}
	data, err := io.ReadAll(io.LimitReader(content, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s has more than %d MiB", name, maxFileBytes>>20)
	}
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}

func readManifest(folder fs.FS) (*Manifest, error) {
	data, err := readFile(folder, ManifestFile)
	if errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	if err != nil {
		return nil, fmt.Errorf("not a folder written by `kerfc build`: %w", err)
	}
	var m Manifest
	// This sets the version even if other fields have changed their types.
	err = json.Unmarshal(data, &m)
	switch {
	case m.Version > ManifestVersion:
		return nil, fmt.Errorf("%s has version %d, from a newer Kerf, and this one reads version %d; upgrade Kerf, or run this release's `kerfc build`",
			ManifestFile, m.Version, ManifestVersion)
	case err != nil:
		return nil, damagedManifest(err)
	case m.Version < 1:
		return nil, fmt.Errorf("not a folder written by `kerfc build`: %s has no version", ManifestFile)
	}
	for _, k := range m.Kernels {
		if k.Arch != "" && k.Arch != HopperArch && k.Arch != AdaArch {
			return nil, fmt.Errorf("kernel %q is built for %q, a chip that this Kerf does not know; upgrade Kerf, or run this release's `kerfc build`", k.Name, k.Arch)
		}
	}
	if err := m.validate(); err != nil {
		return nil, damagedManifest(err)
	}
	if !manifestMatchesChecksum(data) {
		return nil, fmt.Errorf("%w, or if you edited it, delete its `sha256` line", damagedManifest(errors.New("it does not match its checksum")))
	}
	return &m, nil
}

func damagedManifest(cause error) error {
	return fmt.Errorf("%s is damaged (%w); run `kerfc build` again", ManifestFile, cause)
}
