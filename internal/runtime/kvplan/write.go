package kvplan

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"

	"github.com/kerf/kerf/internal/atomicfile"
	"github.com/kerf/kerf/internal/runtime/safetensors"
)

// Write saves the plan and, unless c is nil, its moments beside it.
//
// The moments are named by their content and written first. So whenever a failure
// comes, the plan at path is the old one or the new, each with its own moments. The
// old moments stay, as a copy of the old plan may name them.
func (f *File) Write(path string, c Calibration) error {
	if c == nil {
		return f.write(path)
	}
	tensors, err := c.tensors()
	if err != nil {
		return err
	}
	named := *f
	named.Calibration = momentsName(path, tensors)
	moments := filepath.Join(filepath.Dir(atomicfile.Target(path)), named.Calibration)
	_, before := os.Lstat(moments)
	if err := safetensors.Write(moments, tensors); err != nil {
		return err
	}
	if err = named.write(path); err != nil && errors.Is(before, fs.ErrNotExist) {
		_ = os.Remove(moments) // nothing names it
	}
	return err
}

func momentsName(plan string, tensors map[string]safetensors.Tensor) string {
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		_, _ = fmt.Fprint(hash, name, tensors[name].Shape)
		hash.Write(tensors[name].Data)
	}
	stem := strings.TrimSuffix(filepath.Base(plan), filepath.Ext(plan))
	return fmt.Sprintf("%s.%x.safetensors", stem, hash.Sum(nil)[:6])
}

func (f *File) write(path string) error {
	body, err := yaml.MarshalWithOptions(struct {
		Version int `yaml:"version"`
		File    `yaml:",inline"`
	}{Version, *f}, yaml.IndentSequence(true))
	if err != nil {
		return err
	}
	var text []byte
	for line := range strings.FieldsFuncSeq(f.Comment, func(r rune) bool { return r == '\n' || r == '\r' }) {
		text = fmt.Appendf(text, "# %s\n", line)
	}
	text = append(text, body...)
	// A plan that could not be read must not replace one that can.
	if len(text) > MaxBytes {
		return fmt.Errorf("%s: the plan would be larger than the limit of %d KiB; %s", path, MaxBytes>>10, schema.Shorten)
	}
	if _, err := parse(path, text, nil); err != nil {
		return err
	}
	return atomicfile.Write(path, text)
}
