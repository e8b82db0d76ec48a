package kernel

import (
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
)

// ReadPTX returns a kernel's PTX from a folder that holds it as NAME.ptx or NAME.ptx.gz.
func ReadPTX(folder fs.FS, name string) ([]byte, error) {
	text, err := fs.ReadFile(folder, name+".ptx")
	if !errors.Is(err, fs.ErrNotExist) {
		return text, err
	}
	file, packedErr := folder.Open(name + ".ptx.gz")
	if packedErr != nil {
		return nil, err
	}
	defer file.Close()
	reader, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}
