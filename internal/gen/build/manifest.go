package build

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
)

// manifestFile puts a checksum before the manifest's fields, on a line that can be deleted. It leaves out white space.
func (u *Unit) manifestFile() ([]byte, error) {
	text, err := u.ManifestJSON()
	if err != nil {
		return nil, err
	}
	fields := bytes.TrimPrefix(text, []byte("{"))
	return fmt.Appendf(nil, "{\n  \"sha256\": \"%x\",%s", sha256.Sum256(bytes.Join(bytes.Fields(fields), nil)), fields), nil
}

// ManifestJSON returns the manifest with one entry a line, so that a diff
// shows which entries changed.
func (u *Unit) ManifestJSON() ([]byte, error) {
	compact, err := json.Marshal(&u.Manifest)
	if err != nil {
		return nil, fmt.Errorf("printing the manifest: %w", err)
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(compact, &fields); err != nil {
		return nil, err
	}
	var lines [][]byte
	for _, name := range sortedKeys(fields) {
		lines = append(lines, fmt.Appendf(nil, "  %q: %s", name, spread(fields[name])))
	}
	return fmt.Appendf(nil, "{\n%s\n}\n", bytes.Join(lines, []byte(",\n"))), nil
}

// spread gives each element of a JSON list its own line, and leaves other values alone.
func spread(value json.RawMessage) []byte {
	var elements []json.RawMessage
	if json.Unmarshal(value, &elements) != nil {
		return value
	}
	if len(elements) == 0 {
		return []byte("[]")
	}
	lines := make([][]byte, len(elements))
	for i, element := range elements {
		lines[i] = element
	}
	return fmt.Appendf(nil, "[\n    %s\n  ]", bytes.Join(lines, []byte(",\n    ")))
}
