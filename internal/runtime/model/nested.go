package model

import (
	"encoding/json"
	"errors"
	"fmt"
)

// configs is a config file, and the object in it that describes the text decoder. For most families they are the same.
type configs struct {
	arch       architecture
	file, text []byte
}

func splitConfig(file []byte) (configs, error) {
	var outer struct {
		Architectures []string        `json:"architectures"`
		Text          json.RawMessage `json:"text_config"`
	}
	if err := decode(file, &outer); err != nil {
		return configs{}, err
	}
	arch, err := findArchitecture(outer.Architectures)
	switch {
	case err != nil || !arch.nested:
		return configs{arch, file, file}, err
	case isNull(outer.Text) || outer.Text[0] != '{':
		return configs{}, errors.New("text_config must be an object that describes the text decoder")
	}
	return configs{arch, file, outer.Text}, nil
}

// locate says where the field of an error is.
func (c configs) locate(err error) error {
	if err != nil && c.arch.nested {
		return fmt.Errorf("in text_config, %w", err)
	}
	return err
}

func (c configs) describe() (*Description, error) {
	d, err := c.arch.describe(c.text)
	if err != nil {
		return nil, c.locate(err)
	}
	d.Architecture = c.arch.name
	return d, nil
}

func (c configs) shape() (*Shape, error) {
	d, err := c.describe()
	if err != nil {
		return nil, err
	}
	s, err := c.arch.shape(c, d)
	if err != nil {
		return nil, c.locate(err)
	}
	if err := c.checkOuterRope(); err != nil {
		return nil, err
	}
	s.Architecture = c.arch.name
	s.summarize()
	// As in transformers, only the outer level can tie the head.
	err = decode(c.file, &struct {
		Tied *bool `json:"tie_word_embeddings"`
	}{&s.TiedHead})
	return s, err
}
