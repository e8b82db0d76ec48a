// Package textfile reads the text files that people write: specs, configs, prompts.
package textfile

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/dustin/go-humanize"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrEncoding reports bytes that are neither UTF-8 nor marked as UTF-16.
var ErrEncoding = errors.New("the text is not valid UTF-8; save it as UTF-8")

// Read returns a file's text as UTF-8. It refuses a file of more than limit bytes.
// Every error names the file, and a missing one matches fs.ErrNotExist.
func Read(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()

	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && info.Size() > limit {
		return nil, tooLarge(path, limit)
	}
	// Pipes report no size, so the read is bounded as well.
	data, err := io.ReadAll(io.LimitReader(file, max(limit, limit+1)))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > limit {
		return nil, tooLarge(path, limit)
	}
	text, err := Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// Decode returns data as UTF-8 without a byte order mark. Line endings stay as they are.
func Decode(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), data)
	if err != nil {
		return nil, ErrEncoding
	}
	return text, nil
}

func tooLarge(path string, limit int64) error {
	return fmt.Errorf("%s: the file is larger than the limit of %s", path, humanize.IBytes(uint64(limit)))
}
