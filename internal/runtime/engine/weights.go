package engine

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/kerf/kerf/internal/runtime/model"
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

// WeightsName returns the name of the layers' format.
func (m *Model) WeightsName() string { return weightsName(m.Config.Shape, m.WeightFormat) }

func weightsName(shape *model.Shape, f *kernel.Format) string {
	if shape.Quantization != nil {
		return string(shape.Quantization.Scheme)
	}
	if f == nil {
		return DefaultWeights
	}
	return f.Name
}

// seedScheme gives seeded weights the scheme that --weights names, if it does and the config has none.
func (m *Model) seedScheme() {
	shape, scheme := m.Config.Shape, kernel.Scheme(m.options.Weights)
	if m.options.RandomWeights && model.TypeOf(scheme) != 0 && shape.Quantization == nil && shape.Stored == "" && shape.Trains == nil {
		config, seeded := *m.Config, *shape
		m.Config, config.Shape, seeded.Quantization = &config, &seeded, &model.Quantization{Scheme: scheme}
	}
}

// formatFor is weightFormat for a checkpoint, which may have chosen already.
func formatFor(shape *model.Shape, lib *kernel.Library, name string) (*kernel.Format, error) {
	switch q := shape.Quantization; {
	case q != nil && name != "" && name != string(q.Scheme):
		return nil, fmt.Errorf("--weights is %s, and this checkpoint stores its weights as %s; leave --weights out, or run the original model", name, q.Scheme)
	case q == nil && model.TypeOf(kernel.Scheme(name)) != 0:
		return nil, fmt.Errorf("--weights is %s, which is for a checkpoint that was quantised so, or for --random-weights; give one of %s",
			name, weightFormatNames(lib))
	}
	name = cmp.Or(name, shape.Stored)
	f, err := weightFormat(lib, name)
	if bits := model.StoredBits(shape.Stored); err == nil && bits > 0 && (f == nil || f.IndexBits() != bits) {
		return nil, fmt.Errorf("--weights is %s, and this checkpoint stores its weights as %s codes; leave --weights out, or run the original model",
			name, shape.Stored)
	}
	return f, err
}

// weightFormat resolves --weights. It returns nil for 16 bits, and for a scheme.
func weightFormat(lib *kernel.Library, name string) (*kernel.Format, error) {
	if name == "" || name == DefaultWeights || model.TypeOf(kernel.Scheme(name)) != 0 {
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

func weightFormatNames(lib *kernel.Library) string { return strings.Join(WeightFormats(lib), ", ") }

// WeightFormats lists the formats that --weights takes.
func WeightFormats(lib *kernel.Library) (names []string) {
	for i := range lib.Formats {
		if f := &lib.Formats[i]; quant.Supported(f) == nil {
			names = append(names, f.Name)
		}
	}
	return names
}
