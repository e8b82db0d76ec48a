package build

import (
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/runtime/kernel"
)

func TestGzippedPTXIsReadKeptAndRemoved(t *testing.T) {
	u, dir := built(t)
	plain := get(t, dir, "a.ptx")
	write := func(u *Unit) []string { return touched(t, dir, func() { must(t, Write(u, dir, Options{})) }) }

	u.Compact = true
	if diff := cmp.Diff([]string{"a.ptx", "a.ptx.gz", "b.ptx", "b.ptx.gz", "kernels.go"}, write(u)); diff != "" {
		t.Error(diff)
	}
	if text, err := kernel.ReadPTX(os.DirFS(dir), "a"); err != nil || string(text) != plain {
		t.Errorf("the PTX read back differs: %v", err)
	}
	if changed, drifted := write(u), drift(t, u, dir); len(changed)+len(drifted) > 0 {
		t.Errorf("a second build changed %v, with drift %v", changed, drifted)
	}

	fewer := unitOf(t, storing(t, "a", 3))
	fewer.Compact = true
	want := []string{"orphaned: b.cu", "orphaned: b.ptx.gz", "stale: a.cu", "stale: a.ptx.gz", "stale: kernels.go", "stale: kernels.h", "stale: manifest.json"}
	if diff := cmp.Diff(want, drift(t, fewer, dir)); diff != "" {
		t.Error(diff)
	}
	write(fewer)
	if left := drift(t, fewer, dir); len(left) > 0 {
		t.Error(left)
	}
}
