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
	name    string
	shape   func(config []byte) (*Shape, error)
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

// findArchitecture returns the first of names that is supported.
func findArchitecture(names []string) (architecture, error) {
	for _, name := range names {
		if arch, ok := architectures[name]; ok {
			return arch, nil
		}
	}
	supported := strings.Join(slices.Sorted(maps.Keys(architectures)), ", ")
	if len(names) == 0 {
		return architecture{}, fmt.Errorf(`"architectures" is missing or empty; Kerf supports %s`, supported)
	}
	return architecture{}, fmt.Errorf("architecture %q is not supported; Kerf supports %s", names[0], supported)
}

// unsupported reports a field that asks for mathematics that Kerf lacks.
func unsupported(field string, value any, supported string) error {
	return fmt.Errorf("%s is %v, which is not supported; Kerf runs %s", field, value, supported)
}
