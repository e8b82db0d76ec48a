package adapter

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/model"
)

// matchTime is what all of a config's patterns may take together. They backtrack, as Python's do.
const matchTime = 5 * time.Second

const (
	embeddingName = "model.embed_tokens"
	headName      = "lm_head"
	noLayer       = -1
)

// target is a module of the model, by its name in transformers.
type target struct {
	name            string
	layer           int
	module          model.Module
	inputs, outputs int
	rank            int
	scale           float32
}

// in returns the place of the target's pair.
func (t *target) in(a *model.Adapter) *model.Pair {
	switch model.PlainName(t.name) {
	case embeddingName:
		return &a.Embedding
	case headName:
		return &a.Head
	}
	return &a.Layers[t.layer][t.module]
}

func modulesOf(s *model.Shape) []target {
	all := []target{{name: s.ModuleName(embeddingName), layer: noLayer, inputs: s.Vocab, outputs: s.Hidden}}
	for layer := range s.Layers {
		for module := range model.Modules {
			if outputs, inputs := s.Sizes(layer, module); outputs > 0 {
				all = append(all, target{name: s.ModuleName(s.Path(layer, module)), layer: layer, module: module, inputs: inputs, outputs: outputs})
			}
		}
	}
	return append(all, target{name: headName, layer: noLayer, inputs: s.Hidden, outputs: s.Vocab})
}

// selector applies a config to modules as PEFT does, and keeps its first fault.
type selector struct {
	*config
	compiled map[string]*regexp2.Regexp
	deadline time.Time
	err      error
}

// choose returns the modules that get a pair, with their ranks and scales.
func (c *config) choose(shape *model.Shape) ([]target, error) {
	s := selector{config: c, compiled: map[string]*regexp2.Regexp{}, deadline: time.Now().Add(matchTime)}
	all := modulesOf(shape)
	bothEnds := c.tied && shape.TiedHead && (s.selects(&all[0]) || s.selects(&all[len(all)-1]))
	var chosen []target
	for _, t := range all {
		if bothEnds && t.layer == noLayer || s.selects(&t) {
			s.size(&t)
			chosen = append(chosen, t)
		}
	}
	switch {
	case s.err != nil || len(chosen) > 0:
	case shape.RoutedLayers() > 0:
		s.err = errors.New("target_modules selects no module outside the experts, and " + noExperts)
	default:
		s.err = errors.New("target_modules selects none of the model's modules; the adapter may be for another base model")
	}
	if s.err != nil {
		return nil, fmt.Errorf("%s: %w", ConfigFile, s.err)
	}
	return chosen, nil
}

func (s *selector) selects(t *target) bool {
	switch targets := s.targets.list; {
	case s.names("exclude_modules", s.excluded, t):
		return false
	case targets == nil:
		return (t.module == model.Query || t.module == model.Value) && s.inLayers(t)
	case s.targets.one && strings.EqualFold(targets[0], "all-linear"):
		return t.layer != noLayer
	case s.targets.one:
		return s.names("target_modules", s.targets, t)
	default:
		// A full name passes layers_to_transform by.
		return slices.Contains(targets, t.name) || s.names("target_modules", s.targets, t) && s.inLayers(t)
	}
}

// names takes a string as a pattern for the whole name, and a list as the last parts of names.
func (s *selector) names(field string, given oneOrList[string], t *target) bool {
	if given.one {
		return s.matches(field, `(?:%s)\z`, given.list[0], t)
	}
	return slices.ContainsFunc(given.list, func(end string) bool { return t.name == end || strings.HasSuffix(t.name, "."+end) })
}

func (s *selector) inLayers(t *target) bool {
	if len(s.layers.list) == 0 {
		return t.layer != noLayer || s.targets.list != nil
	}
	anyList := len(s.layerLists.list) == 0 || s.layerLists.one && s.layerLists.list[0] == ""
	return t.layer != noLayer && slices.Contains(s.layers.list, t.layer) && (anyList || slices.ContainsFunc(s.layerLists.list, func(list string) bool {
		return s.matches("layers_pattern", `(?:^|.*?\.)%s\.\d+\.`, list, t)
	}))
}

func (s *selector) size(t *target) {
	rank := s.override("rank_pattern", &s.ranks, s.rank, t)
	divisor := rank
	if s.stabilized {
		divisor = math.Sqrt(rank)
	}
	t.rank, t.scale = int(rank), float32(s.override("alpha_pattern", &s.alphas, s.alpha, t)/divisor)
	switch {
	case s.err != nil:
	case rank < 1 || rank > backend.MaxRank || rank != math.Trunc(rank):
		s.err = fmt.Errorf("the rank (r or rank_pattern) of %s is %v; it must be a whole number from 1 to %d", t.name, rank, backend.MaxRank)
	case math.IsInf(float64(t.scale), 0):
		s.err = fmt.Errorf("the alpha (lora_alpha or alpha_pattern) of %s is too large", t.name)
	}
}

func (s *selector) override(field string, given *overrides, fallback float64, t *target) float64 {
	for _, pattern := range given.patterns {
		if s.matches(field, `(.*\.)?(%s)$`, pattern, t) {
			return given.values[pattern]
		}
	}
	return fallback
}

// matches is Python's re.match, for a pattern in its frame. Go's own expressions lack the lookaheads that people use.
func (s *selector) matches(field, frame, pattern string, t *target) bool {
	if s.err != nil {
		return false
	}
	expression := fmt.Sprintf(frame, pattern)
	regex := s.compiled[expression]
	if regex == nil {
		var err error
		if regex, err = regexp2.Compile(`\A(?:`+expression+`)`, regexp2.RE2); err != nil {
			s.err = fmt.Errorf("%s has %.100q, which is not a valid regular expression", field, pattern)
			return false
		}
		regex.MatchTimeout, s.compiled[expression] = matchTime/5, regex
	}
	found, err := regex.MatchString(t.name)
	if err != nil || time.Now().After(s.deadline) {
		s.err = fmt.Errorf("%s takes too long to match, at %.100q", field, pattern)
	}
	return found
}

func highestRank(targets []target) (rank int) {
	for i := range targets {
		rank = max(rank, targets[i].rank)
	}
	return rank
}
