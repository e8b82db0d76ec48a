package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// architecture maps one family's config and tensor names onto the shared blocks.
type architecture struct {
	// name is the family's entry in a config's "architectures".
	name     string
	describe describer
	// shape and weights are nil for a family that Kerf cannot run.
	shape   func(config []byte, d *Description) (*Shape, error)
	weights func(shape *Shape, from tensorSource) *Weights
}

// tensorSource returns the tensor that has a name and must have these dimensions.
type tensorSource func(name string, dims ...int) Matrix

var architectures = map[string]architecture{}

func register(arch architecture) {
	if _, taken := architectures[arch.name]; taken {
		panic("model: architecture " + arch.name + " is registered twice")
	}
	architectures[arch.name] = arch
}

func architectureNames(config []byte) ([]string, error) {
	var file struct {
		Architectures []string `json:"architectures"`
	}
	err := decode(config, &file)
	return file.Architectures, err
}

// findArchitecture returns the first of names that Kerf runs.
func findArchitecture(names []string) (architecture, error) {
	runnable := maps.Clone(architectures)
	maps.DeleteFunc(runnable, func(_ string, arch architecture) bool { return arch.shape == nil })
	return find(names, runnable, "Kerf supports")
}

// findDescribed returns the first of names whose attention Kerf knows.
func findDescribed(names []string) (architecture, error) {
	return find(names, architectures, "Kerf reads the configs of")
}

func find(names []string, among map[string]architecture, offer string) (architecture, error) {
	for _, name := range names {
		if arch, ok := among[name]; ok {
			return arch, nil
		}
	}
	offer += " " + strings.Join(slices.Sorted(maps.Keys(among)), ", ")
	if len(names) == 0 {
		return architecture{}, fmt.Errorf(`"architectures" is missing or empty; %s`, offer)
	}
	return architecture{}, fmt.Errorf("architecture %q is not supported; %s", names[0], offer)
}

// unsupported reports a field that asks for mathematics that Kerf lacks.
func unsupported(field string, value any, supported string) error {
	return fmt.Errorf("%s is %v, which is not supported; Kerf runs %s", field, value, supported)
}
