package build

import (
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/spec"
)

const generatedDir = "../../../generated"

func TestGeneratedIsUpToDate(t *testing.T) {
	shipped, err := spec.Shipped()
	must(t, err)
	unit, err := Compile(shipped)
	must(t, err)
	unit.Compact = true
	drift, err := Drift(unit, generatedDir)
	must(t, err)
	if len(drift) > 0 {
		t.Errorf("generated/ differs from what the compiler makes; run `make generate`\n%s", strings.Join(drift, "\n"))
	}
}

func TestGeneratedIsSmall(t *testing.T) {
	const limit = 16_000_000
	var size int64
	for _, info := range stats(t, generatedDir) {
		size += info.Size()
	}
	if size == 0 || size >= limit {
		t.Errorf("generated/ takes %d bytes, and the limit is %d", size, limit)
	}
}

func stats(t *testing.T, dir string) map[string]fs.FileInfo {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	all := map[string]fs.FileInfo{}
	for _, entry := range entries {
		all[entry.Name()], err = entry.Info()
		must(t, err)
	}
	return all
}
