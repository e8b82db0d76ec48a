package build

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"strings"
)

const gzipExtension = ".gz"

// ptxName is the file that holds a kernel's PTX.
func (u *Unit) ptxName(kernel string) string {
	if u.GzipPTX {
		return kernel + ".ptx" + gzipExtension
	}
	return kernel + ".ptx"
}

func gzipAll(plain files) (files, error) {
	packed := files{}
	for name, content := range plain {
		var buffer bytes.Buffer
		writer := gzip.NewWriter(&buffer)
		_, err := writer.Write(content)
		if err := errors.Join(err, writer.Close()); err != nil {
			return nil, err
		}
		packed[name+gzipExtension] = buffer.Bytes()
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
