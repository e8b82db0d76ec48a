package model

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// architecture maps one family's config and tensor names onto the shared blocks.
type architecture struct {
	// name is the family's entry in a config's "architectures".
	name string
	// describe reads what shapes the cache, and shape the rest.
	describe func(config []byte) (*Description, error)
	shape    func(config configs, d *Description) (*Shape, error)
	// nested says that the decoder is configured under text_config, beside encoders that Kerf skips.
	nested bool
	names  naming
}

var architectures = map[string]architecture{}

func register(arch architecture) {
	if _, taken := architectures[arch.name]; taken {
		panic("model: architecture " + arch.name + " is registered twice")
	}
	architectures[arch.name] = arch
}

// findArchitecture returns the first of names that Kerf runs.
func findArchitecture(names []string) (architecture, error) {
	for _, name := range names {
		if arch, ok := architectures[name]; ok {
			return arch, nil
		}
	}
	offer := "Kerf supports " + strings.Join(slices.Sorted(maps.Keys(architectures)), ", ")
	if len(names) == 0 {
		return architecture{}, fmt.Errorf(`"architectures" is missing or empty; %s`, offer)
	}
	return architecture{}, fmt.Errorf("architecture %q is not supported; %s", names[0], offer)
}

// unsupported reports a field that asks for mathematics that Kerf lacks.
func unsupported(field string, value any, supported string) error {
	return fmt.Errorf("%s is %v, which is %w; Kerf runs %s", field, value, errNotSupported, supported)
}

var errNotSupported = errors.New("not supported")
