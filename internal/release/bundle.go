package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/runtime/kernel"
)

// bundledPackage is where kerf looks for a spec's kernels.
const bundledPackage = "internal/runtime/bundled"

// bundle builds the spec's kernels and an overlay with which go sees them in the checkout.
// The version gains their hash, so that the result cannot pass for a plain release.
func (r *release) bundle() error {
	unit, err := build.CompileFiles([]string{r.Spec}, r.Tuning, os.Stderr)
	if err != nil {
		return err
	}
	unit.Compact = true
	dir := filepath.Join(r.scratch, filepath.Base(bundledPackage))
	if err := build.Write(unit, dir, build.Options{Reuse: generated.Files}); err != nil {
		return err
	}
	if _, err := kernel.Open(os.DirFS(dir), generated.Files); err != nil {
		return fmt.Errorf("%s clashes with the shipped kernels: %w", r.Spec, err)
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	replace, hash := map[string]string{}, sha256.New()
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		hash.Write(data)
		replace[filepath.Join(bundledPackage, entry.Name())] = path
	}
	overlay, err := json.Marshal(struct{ Replace map[string]string }{replace})
	if err != nil {
		return err
	}
	r.Version += fmt.Sprintf("+kernels.%x", hash.Sum(nil)[:4])
	r.overlay = filepath.Join(r.scratch, "overlay.json")
	return os.WriteFile(r.overlay, overlay, 0o600)
}
