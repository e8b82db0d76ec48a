package engine

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/runtime/kernel"
)

func TestAGPUDoesNotStartWithADamagedFolder(t *testing.T) {
	options, _ := simulated(t)
	options.KV, options.Kernels = "vq4", []string{t.TempDir()}
	manifest := `{"version": 1, "kernels": [{"name": "unused", "threads": 32}]}`
	if err := os.WriteFile(filepath.Join(options.Kernels[0], kernel.ManifestFile), []byte(manifest), 0o600); err != nil {
		t.Fatal(err)
	}
	m, err := Open(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	_, err = m.Start(t.Context(), []batch.Request{request(1, 1)})
	if err == nil || !strings.HasPrefix(err.Error(), "--kernels ") || !strings.Contains(err.Error(), "unused.ptx") {
		t.Errorf("got %v", err)
	}
}
