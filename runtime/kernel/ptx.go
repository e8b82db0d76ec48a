package kernel

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
)

// ReadPTX returns a kernel's PTX from a folder that holds it as NAME.ptx or NAME.ptx.gz.
// It refuses a file that differs from the checksum in its header.
func ReadPTX(folder fs.FS, name string) ([]byte, error) {
	file := name + ".ptx"
	text, err := readFile(folder, file)
	if errors.Is(err, fs.ErrNotExist) {
		file += ".gz"
		text, err = readFile(folder, file)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s.ptx: %w; run `kerfc build` again", name, fs.ErrNotExist)
	case errors.Is(err, fs.ErrPermission):
		return nil, err
	case err != nil:
		return nil, damagedPTX(file, err)
	case !ptxMatchesChecksum(text):
		return nil, fmt.Errorf("%w, or if you edited it, delete its `// PTX sha256` line",
			damagedPTX(file, errors.New("it does not match the checksum in its header")))
	}
	return text, nil
}

func damagedPTX(file string, cause error) error {
	return fmt.Errorf("%s is damaged (%w); delete it and run `kerfc build` again", file, cause)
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
