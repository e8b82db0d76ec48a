package kvplan

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/kerf/kerf/runtime/kernel"
)

// Flags is a cache as a command line gives it.
type Flags struct {
	// KV is a format, KEYS/VALUES, or else the path of a plan.
	KV string
	// Calibration is a file of moments, or a plan that names one.
	Calibration string
	PageTokens  int
	// Select and Evict, unless nil, are budgets in place of the plan's. Zero turns the method off.
	Select, Evict *int
}

// File returns the plan that the flags stand for. They may add to a plan file or change
// its budget, but not otherwise contradict it.
func (o Flags) File(lib *kernel.Library) (*File, error) {
	if o.PageTokens != 0 && !validPageTokens(o.PageTokens) {
		return nil, fmt.Errorf("--page-tokens is %d; %s", o.PageTokens, pageTokensRemedy)
	}
	f, err := fromKV(lib, o.KV)
	if err != nil {
		return nil, err
	}
	if o.PageTokens != 0 {
		if f.PageTokens != 0 && f.PageTokens != o.PageTokens {
			return nil, fmt.Errorf("%s: page_tokens is %d, and --page-tokens %d; remove one", f.at.of("page_tokens"), f.PageTokens, o.PageTokens)
		}
		f.PageTokens = o.PageTokens
	}
	if f, err = o.withBudgets(f); err != nil {
		return nil, err
	}
	if o.Calibration == "" {
		return f, nil
	}
	if f.Calibration != "" {
		return nil, fmt.Errorf("%s: the plan has a calibration of its own; remove it or --calibration", f.at.of("calibration"))
	}
	if f.Calibration, err = momentsOf(o.Calibration); err != nil {
		return nil, err
	}
	return f, nil
}

func (o Flags) withBudgets(f *File) (_ *File, err error) {
	if o.Select != nil {
		f, err = f.Selecting(*o.Select), CheckBudget("--select", *o.Select)
	}
	if o.Evict != nil {
		f, err = f.Evicting(*o.Evict), cmp.Or(err, CheckBudget("--evict", *o.Evict))
	}
	return f, err
}

// CheckBudget refuses a flag's number of tokens. Zero is none.
func CheckBudget(flag string, tokens int) error {
	if tokens < 0 || tokens > maxTokens {
		return fmt.Errorf("%s is %d; %s", flag, tokens, tokensRemedy(0))
	}
	return nil
}

func fromKV(lib *kernel.Library, kv string) (*File, error) {
	keys, values, split := strings.Cut(kv, "/")
	if !split {
		values = keys
	}
	unknown := keys
	if lib.Format(keys) != nil {
		if unknown = values; lib.Format(values) != nil {
			return &File{Keys: keys, Values: values}, nil
		}
	}
	// A folder is no plan, and one of kernels often has its format's name.
	if info, err := os.Stat(kv); err == nil && !info.IsDir() || errors.Is(err, fs.ErrPermission) {
		return load(kv, lib)
	}
	if isYAML(kv) {
		return nil, fmt.Errorf("--kv: there is no plan file %s", kv)
	}
	return nil, fmt.Errorf("--kv: no format is named %q; %sgive one of %s, two of them as KEYS/VALUES, a plan file, "+
		"or --kernels with a folder that has it", unknown, nearestFormat(lib, unknown), strings.Join(formatNames(lib), ", "))
}

func isYAML(path string) bool {
	extension := strings.ToLower(filepath.Ext(path))
	return extension == ".yaml" || extension == ".yml"
}

// momentsOf returns the moments that a plan names, or path if it is no plan.
func momentsOf(path string) (string, error) {
	plan, err := Load(path)
	switch {
	case err != nil && isYAML(path):
		return "", err
	case err != nil:
		return path, nil //nolint:nilerr // reading it as moments says what is wrong
	case plan.Calibration == "":
		return "", fmt.Errorf("--calibration: the plan %s names no calibration; %s", path, recalibrate)
	}
	return plan.calibrationPath(), nil
}
