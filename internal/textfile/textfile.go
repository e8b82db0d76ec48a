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
		return nil, ExplainLink(path, err)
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
	// The check comes second, since BOMOverride skips its fallback after a mark.
	text, _, err := transform.Bytes(transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator), data)
	if err != nil {
		return nil, ErrEncoding
	}
	return text, nil
}

// ExplainLink returns err, unless path is a link to nothing. That is damage, not
// an optional file left out, so its error does not match fs.ErrNotExist.
func ExplainLink(path string, err error) error {
	if target, notLink := os.Readlink(path); notLink == nil && errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("%s is a link to %s, which is missing; copy a folder of links with `cp -rL`", path, target)
	}
	return err
}

func tooLarge(path string, limit int64) error {
	return fmt.Errorf("%s: the file is larger than the limit of %s", path, humanize.IBytes(uint64(limit)))
}
