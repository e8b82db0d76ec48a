package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/textfile"
)

// The files of a model folder that ReadConfig reads.
const (
	ConfigFile     = "config.json"
	GenerationFile = "generation_config.json"
)

const maxConfigBytes = 16 << 20

// Config is what a model folder says of its model, without the weights.
type Config struct {
	Shape *Shape
	// Stop holds the tokens that end a sequence.
	Stop []int32
	// Sampling is the defaults of the generation config.
	Sampling batch.Sampling
	// SetsTemperature says that it chose between sampling and greedy decoding.
	SetsTemperature bool
}

// ReadConfig reads a model folder's config and, if it has one, its generation
// config.
func ReadConfig(dir string) (*Config, error) {
	data, err := readConfigFile(dir)
	if err != nil {
		return nil, err
	}
	config, err := parseConfig(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(dir, ConfigFile), err)
	}

	path := filepath.Join(dir, GenerationFile)
	data, err = textfile.Read(path, maxConfigBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return config, nil
	}
	if err != nil {
		return nil, err
	}
	if err := config.parseGeneration(data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return config, nil
}

func readConfigFile(dir string) ([]byte, error) {
	data, err := textfile.Read(filepath.Join(dir, ConfigFile), maxConfigBytes)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(filepath.Join(dir, "adapter_config.json")); err == nil {
			return nil, fmt.Errorf("%s is an adapter; give its base model, and this folder as --adapter", dir)
		}
		return nil, fmt.Errorf("%s is not a model folder: it has no %s", dir, ConfigFile)
	}
	return data, err
}

func parseConfig(data []byte) (*Config, error) {
	parts, err := splitConfig(data)
	if err != nil {
		return nil, err
	}
	shape, err := parts.shape()
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(readQuantization(parts, shape), readLayout(data, shape)); err != nil {
		return nil, err
	}
	outer, inner := Config{Shape: shape}, Config{}
	err = cmp.Or(outer.parseStop(data), parts.locate(inner.parseStop(parts.text)))
	for _, token := range inner.Stop {
		if !slices.Contains(outer.Stop, token) {
			outer.Stop = append(outer.Stop, token)
		}
	}
	return &outer, err
}

func (c *Config) parseGeneration(data []byte) error {
	generation := struct {
		DoSample    *bool   `json:"do_sample"`
		Temperature float32 `json:"temperature"`
		TopP        float32 `json:"top_p"`
		TopK        int     `json:"top_k"`
		MinP        float32 `json:"min_p"`
		Penalty     float32 `json:"repetition_penalty"`
	}{Temperature: 1}
	if err := decode(data, &generation); err != nil {
		return err
	}
	if c.SetsTemperature = generation.DoSample != nil; c.SetsTemperature && *generation.DoSample {
		// Some configs turn top-k off with -1.
		c.Sampling = batch.Sampling{Temperature: generation.Temperature, TopK: max(generation.TopK, 0), TopP: generation.TopP, MinP: generation.MinP}
	}
	c.Sampling.Repetition = generation.Penalty
	if err := c.Sampling.Check(); err != nil {
		return err
	}
	return c.parseStop(data)
}

// parseStop takes a file's stop tokens, if it names any.
func (c *Config) parseStop(data []byte) error {
	var file struct {
		EOS json.RawMessage `json:"eos_token_id"`
	}
	if err := decode(data, &file); err != nil || isNull(file.EOS) {
		return err
	}
	list := file.EOS
	if list[0] != '[' {
		list = slices.Concat([]byte("["), list, []byte("]"))
	}
	var ids []*int32
	if json.Unmarshal(list, &ids) != nil || slices.Contains(ids, nil) {
		return errors.New("eos_token_id must be a token id, a list of them, or null")
	}
	c.Stop = nil
	for _, id := range ids {
		c.Stop = append(c.Stop, *id)
	}
	return nil
}

func isNull(value json.RawMessage) bool { return len(value) == 0 || string(value) == "null" }

// decode reads data into each target.
func decode(data []byte, targets ...any) error {
	for _, target := range targets {
		if err := textfile.UnmarshalJSON(data, target); err != nil {
			return err
		}
	}
	return nil
}
