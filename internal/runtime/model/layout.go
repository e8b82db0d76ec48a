package model

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// LayoutVersion is that of the "kerf" object in a config, and of the tensors that it describes.
const LayoutVersion = 1

const layoutField = "kerf"

// The limits of a train.
const (
	MinCores = 2
	MaxCores = 4

	maxRankOfTwo  = 256
	maxRankOfMore = 64
)

// storedBits has the formats that a checkpoint may store its layers' matrices in.
var storedBits = map[string]int{"int4": 4, "int8": 8}

// StoredBits returns the width of a code in a format that checkpoints store, and otherwise zero.
func StoredBits(format string) int { return storedBits[format] }

// layout is the "kerf" object.
type layout struct {
	Version int    `json:"version"`
	Weights string `json:"weights,omitempty"`
	Ranks   []int  `json:"ranks,omitempty"`
	// Trains has a trainLayout for each module's path.
	Trains map[string]json.RawMessage `json:"trains,omitempty"`
}

type trainLayout struct {
	In       []int `json:"in"`
	Out      []int `json:"out"`
	Replaces *bool `json:"replaces"`
}

func layoutObject(config []byte) (json.RawMessage, error) {
	var file struct {
		Layout json.RawMessage `json:"kerf"`
	}
	err := decode(config, &file)
	return file.Layout, err
}

// readLayout adds to a shape what a config says of its trains and stored codes.
func readLayout(config []byte, s *Shape) error {
	object, err := layoutObject(config)
	if err != nil || isNull(object) {
		return err
	}
	if err := checkVersion(object); err != nil {
		return err
	}
	var l layout
	if err := decodeStrictly(layoutField, object, &l); err != nil {
		return err
	}
	if l.Weights != "" && StoredBits(l.Weights) == 0 {
		return unsupported("kerf.weights", fmt.Sprintf("%q", l.Weights), "int4 and int8 codes")
	}
	if l.Weights != "" && s.RoutedLayers() > 0 {
		return unsupported("kerf.weights", fmt.Sprintf("%q", l.Weights), "stored codes in models without experts")
	}
	s.Stored = l.Weights
	if len(l.Trains) == 0 {
		if len(l.Ranks) > 0 {
			return errors.New("kerf.ranks is set, and kerf.trains lists no train")
		}
		return nil
	}
	if err := CheckRanks(l.Ranks, MinCores); err != nil {
		return fmt.Errorf("kerf.ranks: %w", err)
	}
	s.Ranks = l.Ranks
	return s.readTrains(l.Trains)
}

// checkVersion comes first, since a later version may have any fields.
func checkVersion(object json.RawMessage) error {
	var l struct {
		Version int `json:"version"`
	}
	switch err := json.Unmarshal(object, &l); {
	case err != nil || l.Version < 1:
		return fmt.Errorf(`kerf must be an object with "version": %d`, LayoutVersion)
	case l.Version > LayoutVersion:
		return fmt.Errorf("kerf.version is %d, and this Kerf reads version %d; use a newer Kerf", l.Version, LayoutVersion)
	}
	return nil
}

func decodeStrictly(field string, object json.RawMessage, target any) error {
	if object[0] != '{' {
		return fmt.Errorf("%s must be an object", field)
	}
	if err := decode(object, target); err != nil {
		return fmt.Errorf("%s.%w", field, err)
	}
	decoder := json.NewDecoder(bytes.NewReader(object))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(target); err != nil {
		return fmt.Errorf("%s has an %s", field, strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}

func (s *Shape) readTrains(entries map[string]json.RawMessage) error {
	s.Trains = make([][Modules]*TrainShape, s.Layers)
	for layer := range s.Trains {
		for module := range Modules {
			path := s.Path(layer, module)
			entry, found := entries[path]
			if !found || !s.Has(layer, module) {
				continue
			}
			delete(entries, path)
			train, err := s.readTrain(fmt.Sprintf("kerf.trains[%q]", path), entry, Place{layer, module})
			if err != nil {
				return err
			}
			s.Trains[layer][module] = train
		}
	}
	if len(entries) == 0 {
		return nil
	}
	path := slices.Min(slices.Collect(maps.Keys(entries)))
	if strings.Contains(path, ".experts") {
		return fmt.Errorf("kerf.trains has %q, and experts cannot have trains", path)
	}
	return fmt.Errorf("kerf.trains has %q, which is none of the model's projections; those are like %q, in layers 0 to %d",
		path, s.Path(0, Query), s.Layers-1)
}

func (s *Shape) readTrain(field string, entry json.RawMessage, at Place) (*TrainShape, error) {
	var t trainLayout
	if err := decodeStrictly(field, entry, &t); err != nil {
		return nil, err
	}
	outputs, inputs := s.Sizes(at.Layer, at.Module)
	switch cores := len(t.In); {
	case t.Replaces == nil:
		return nil, fmt.Errorf("%s.replaces is missing; it must be true, or false for a train that is added to the matrix", field)
	case cores != len(t.Out) || cores < MinCores || cores > MaxCores:
		return nil, fmt.Errorf("%s has %d modes in and %d out; both need one for each of %d to %d cores", field, cores, len(t.Out), MinCores, MaxCores)
	case !multiplyTo(t.In, inputs):
		return nil, fmt.Errorf("%s.in is %v; the modes must be positive and multiply to the %d inputs", field, t.In, inputs)
	case !multiplyTo(t.Out, outputs):
		return nil, fmt.Errorf("%s.out is %v; the modes must be positive and multiply to the %d outputs", field, t.Out, outputs)
	}
	if err := CheckRanks(s.Ranks, len(t.In)); err != nil {
		return nil, fmt.Errorf("kerf.ranks, for %s: %w", field, err)
	}
	return &TrainShape{In: t.In, Out: t.Out, Replaces: *t.Replaces}, nil
}

// multiplyTo divides, so that nothing overflows.
func multiplyTo(modes []int, size int) bool {
	for _, mode := range modes {
		if mode < 1 || size%mode != 0 {
			return false
		}
		size /= mode
	}
	return size == 1
}

// MaxRank returns the highest rank of a train with so many cores.
func MaxRank(cores int) int {
	if cores == MinCores {
		return maxRankOfTwo
	}
	return maxRankOfMore
}

// CheckRanks refuses ranks that trains of so many cores cannot be made for.
func CheckRanks(ranks []int, cores int) error {
	if len(ranks) == 0 {
		return errors.New("there must be at least one rank")
	}
	for i, rank := range ranks {
		if rank < 1 || rank > MaxRank(cores) {
			return fmt.Errorf("rank %d is out of range; a train of %d cores takes 1 to %d", rank, cores, MaxRank(cores))
		}
		if i > 0 && rank <= ranks[i-1] {
			return fmt.Errorf("the ranks must rise, and %d follows %d", rank, ranks[i-1])
		}
	}
	return nil
}

// withLayout returns a config that also describes the shape's trains and stored codes.
func withLayout(config []byte, s *Shape) ([]byte, error) {
	var fields map[string]json.RawMessage
	if err := decode(config, &fields); err != nil {
		return nil, err
	}
	l := layout{Version: LayoutVersion, Weights: s.Stored, Ranks: s.Ranks, Trains: map[string]json.RawMessage{}}
	var err error
	for at, t := range s.AllTrains() {
		if l.Trains[s.Path(at.Layer, at.Module)], err = json.Marshal(trainLayout{t.In, t.Out, &t.Replaces}); err != nil {
			return nil, err
		}
	}
	if fields[layoutField], err = json.Marshal(l); err != nil {
		return nil, err
	}
	text, err := json.MarshalIndent(fields, "", "  ")
	return append(text, '\n'), err
}
