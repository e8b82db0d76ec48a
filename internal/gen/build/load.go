package build

import (
	"fmt"
	"io"
	"strings"

	"github.com/kerf/kerf/internal/gen/tuning"
	"github.com/kerf/kerf/internal/spec"
)

// LoadSpecs merges spec files, which must ask for some kernel.
func LoadSpecs(paths ...string) (*spec.Spec, error) {
	s, err := spec.Load(paths...)
	if err != nil {
		return nil, err
	}
	if len(s.Attention)+len(s.Decoders)+len(s.Schemes)+len(s.Trains) == 0 {
		return nil, fmt.Errorf("%s: no kernel is asked for; add an entry under `attention`, `decoder` or `tensor_train`", strings.Join(paths, ", "))
	}
	return s, nil
}

// CompileFiles compiles spec files, with a tuning file unless its path is empty.
func CompileFiles(specPaths []string, tuningPath string, warnings io.Writer) (*Unit, error) {
	s, err := LoadSpecs(specPaths...)
	if err != nil {
		return nil, err
	}
	if tuningPath == "" {
		return Compile(s)
	}
	choices, err := tuning.Load(tuningPath)
	if err != nil {
		return nil, err
	}
	choices.WarnUnmatched(warnings, s)
	return CompileTuned(s, choices)
}
