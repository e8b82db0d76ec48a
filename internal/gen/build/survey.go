package build

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kerf/kerf/internal/templates"
	"github.com/kerf/kerf/internal/textfile"
	"github.com/kerf/kerf/runtime/kernel"
)

// earlierBuild tells a folder's generated files from the user's own.
type earlierBuild struct {
	// marked holds the files that start with their own banner.
	marked map[string]bool
}

func survey(dir string) (*earlierBuild, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	old := &earlierBuild{marked: map[string]bool{}}
	for _, entry := range entries {
		if entry.Type().IsRegular() && hasBanner(dir, entry.Name()) {
			old.marked[entry.Name()] = true
		}
	}
	return old, nil
}

var checksumFirst = regexp.MustCompile(`^\{\s*"sha256":\s*"[0-9a-f]{64}",\s*"`)

// wrote reports whether a file is an earlier build's, whole or cut short. It goes
// by the content, since a user may put a file of their own in a generated one's place.
func (old *earlierBuild) wrote(name string, content []byte) bool {
	if name != kernel.ManifestFile {
		return old.marked[name] || strings.HasPrefix(templates.Banner(name), string(content))
	}
	if text, err := textfile.Decode(content); err == nil {
		content = text
	}
	// JSON has no banner, so the files around a damaged manifest vouch for it.
	vouched := len(old.marked) > 0
	if vouched && checksumFirst.Match(content) {
		return true
	}
	var manifest struct {
		Version            int
		Attention, Kernels []json.RawMessage
	}
	if json.Unmarshal(content, &manifest) == nil {
		return manifest.Version > 0 && manifest.Attention != nil && manifest.Kernels != nil
	}
	return vouched && !json.Valid(content)
}

func hasBanner(dir, name string) bool {
	file, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		return false
	}
	defer file.Close()
	name, text := unpacked(name, file)
	// Without its line ending, which a checkout may have changed.
	banner := strings.TrimSpace(templates.Banner(name))
	start := make([]byte, len(banner))
	_, err = io.ReadFull(transform.NewReader(text, unicode.BOMOverride(transform.Nop)), start)
	return err == nil && string(start) == banner
}
