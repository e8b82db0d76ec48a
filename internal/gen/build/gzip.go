package build

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"strings"
)

const gzipExtension = ".gz"

// longSource is the size above which a compact folder gzips a CUDA file.
const longSource = 56 << 10

// storedName is the name under which the folder holds a file of some size.
func (u *Unit) storedName(name string, size int) string {
	// The matmuls of schemes differ little from those of weight formats, which stay plain.
	variant := strings.Contains(name, "_w8a8_") || strings.Contains(name, "_fp8_block_")
	if u.Compact && (strings.HasSuffix(name, ".ptx") || strings.HasSuffix(name, ".cu") && (size > longSource || variant)) {
		return name + gzipExtension
	}
	return name
}

// ptxName is the file that holds a kernel's PTX.
func (u *Unit) ptxName(kernel string) string { return u.storedName(kernel+".ptx", 0) }

// packAll returns the files as the folder holds them.
func (u *Unit) packAll(plain files) (files, error) {
	packed := files{}
	for name, content := range plain {
		stored := u.storedName(name, len(content))
		if stored != name {
			var buffer bytes.Buffer
			writer := gzip.NewWriter(&buffer)
			_, err := writer.Write(content)
			if err := errors.Join(err, writer.Close()); err != nil {
				return nil, err
			}
			content = buffer.Bytes()
		}
		packed[stored] = content
	}
	return packed, nil
}

// unpacked returns the name and the content of the text that a file holds.
func unpacked(name string, content io.Reader) (string, io.Reader) {
	if plain, packed := strings.CutSuffix(name, gzipExtension); packed {
		if reader, err := gzip.NewReader(content); err == nil {
			return plain, reader
		}
	}
	return name, content
}
