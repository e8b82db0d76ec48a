package model

import (
	"fmt"
	"path/filepath"
)

// Description is what a config says of a model's attention, whether or not Kerf can run the model.
type Description struct {
	Architecture string
	Layers       int
	// SlidingLayers counts the layers with a window, those that share a cache included.
	SlidingLayers int
	Hidden        int
	// Context is the most positions that the model was made for.
	Context int
	// KV has the attention of each layer that stores keys and values. Those are the
	// first layers; any others read their caches. RopeFrequencies is nil unless
	// ReadConfig accepts the config.
	KV []Attention

	borrowers []Attention
}

// Describe reads a model folder's config.
func Describe(dir string) (*Description, error) {
	data, err := readConfigFile(dir)
	if err != nil {
		return nil, err
	}
	d, err := parseDescription(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(dir, ConfigFile), err)
	}
	if config, err := parseConfig(data); err == nil {
		d.KV = config.Shape.Attention()
	}
	return d, nil
}

// FactoredShape reads the config of a model with trains or stored codes, and returns nil for any other.
// Unlike Describe, it fails where ReadConfig would.
func FactoredShape(dir string) (*Shape, error) {
	data, err := readConfigFile(dir)
	if err != nil {
		return nil, err
	}
	if object, err := layoutObject(data); err != nil || isNull(object) {
		return nil, err
	}
	config, err := parseConfig(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(dir, ConfigFile), err)
	}
	return config.Shape, nil
}

func parseDescription(data []byte) (*Description, error) {
	config, err := splitConfig(data)
	if err != nil {
		return nil, err
	}
	return config.describe()
}
