package ptx

import (
	"bytes"
	"crypto/sha256"
	"fmt"

	"github.com/kerf/kerf/internal/templates"
)

const headerLines = 3

// Stamp puts the header of a .ptx file before code. It holds the hash of the
// LLVM IR, which shows a stale file, and of the code, which shows a damaged one.
func (m *Module) Stamp(code []byte) []byte {
	return fmt.Appendf(nil, "%s// LLVM IR sha256: %x\n// PTX sha256: %x\n%s",
		templates.Banner(m.Name+".ptx"), sha256.Sum256([]byte(m.Text)), sha256.Sum256(code), code)
}

// Produced reports whether file is the intact result of compiling the module. It needs no llc.
func (m *Module) Produced(file []byte) bool {
	parts := bytes.SplitN(file, []byte("\n"), headerLines+1)
	return len(parts) > headerLines && bytes.Equal(file, m.Stamp(parts[headerLines]))
}
