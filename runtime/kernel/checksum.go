package kernel

import (
	"bytes"
	"crypto/sha256"
	"fmt"
)

// A checksum is optional, so that whoever edits a file on purpose can delete it.

// ptxMatchesChecksum allows the line endings that a checkout on Windows gives.
func ptxMatchesChecksum(text []byte) bool {
	_, rest, found := bytes.Cut(text, []byte("\n// PTX sha256: "))
	if !found {
		return true
	}
	want, code, _ := bytes.Cut(bytes.ReplaceAll(rest, []byte("\r\n"), []byte("\n")), []byte("\n"))
	return string(want) == fmt.Sprintf("%x", sha256.Sum256(code))
}

// manifestMatchesChecksum checks a first field "sha256" against all the text after its comma.
// White space is left out, so a formatter may lay the file out anew.
func manifestMatchesChecksum(text []byte) bool {
	rest, found := bytes.CutPrefix(bytes.Join(bytes.Fields(text), nil), []byte(`{"sha256":"`))
	if !found {
		return true
	}
	want, fields, _ := bytes.Cut(rest, []byte(`",`))
	return string(want) == fmt.Sprintf("%x", sha256.Sum256(fields))
}
