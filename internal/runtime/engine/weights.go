package engine

import (
	"fmt"
	"strings"

	"github.com/kerf/kerf/internal/runtime/quant"
	"github.com/kerf/kerf/runtime/kernel"
)

// DefaultWeights keeps the weights at 16 bits.
const DefaultWeights = "bf16"

// WithWeights returns the same model with another format of weights.
func (m *Model) WithWeights(f *kernel.Format) *Model {
	other := *m
	other.WeightFormat = f
	return &other
}

// WeightSize returns what the weights take.
func (m *Model) WeightSize() quant.Size { return quant.SizeOf(m.Config.Shape, m.WeightFormat) }

// weightFormat resolves --weights. It returns nil for 16 bits.
func weightFormat(lib *kernel.Library, name string) (*kernel.Format, error) {
	if name == DefaultWeights {
		return nil, nil
	}
	f := lib.Format(name)
	if f == nil {
		return nil, fmt.Errorf("--weights: no format is named %q; give one of %s, or --kernels with a folder that has it", name, weightFormatNames(lib))
	}
	if err := quant.Supported(f); err != nil {
		return nil, fmt.Errorf("--weights: %w; give one of %s", err, weightFormatNames(lib))
	}
	if f.Float() {
		return nil, nil
	}
	return f, nil
}

func weightFormatNames(lib *kernel.Library) string {
	var names []string
	for i := range lib.Formats {
		if f := &lib.Formats[i]; quant.Supported(f) == nil {
			names = append(names, f.Name)
		}
	}
	return strings.Join(names, ", ")
}
