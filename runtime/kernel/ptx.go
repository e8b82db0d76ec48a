package kernel

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"regexp"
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

// HintMark starts each line of PTX that is a comment for sm_80, and an instruction for
// sm_90 and later. These hints let launches overlap.
const HintMark = "//sm_90:"

// versionBeforeHints matches the PTX versions that lack some of the hints.
var versionBeforeHints = regexp.MustCompile(`(?m)^\.version 7\.\d\b`)

// EnableHints returns PTX for sm_90 and later in which the hints are instructions.
// An image with no marked hints is returned as it is.
func EnableHints(image []byte) []byte {
	if !bytes.Contains(image, []byte(HintMark)) {
		return image
	}
	image = bytes.ReplaceAll(image, []byte(HintMark), nil)
	image = bytes.Replace(image, []byte("\n.target sm_80"), []byte("\n.target sm_90"), 1)
	image = bytes.Replace(image, []byte("\n.target "+AdaArch), []byte("\n.target sm_90"), 1)
	return versionBeforeHints.ReplaceAll(image, []byte(".version 8.0"))
}
