// Package shard runs one model on several back ends, each with a part of every layer and of the vocabulary.
package shard

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

// Split is a way to divide a model.
type Split struct {
	Ranks int
	// WholeExperts gives each rank some of the experts, and not a part of each.
	WholeExperts bool
}

// Check returns why a model, with its layers in a format, cannot be divided so.
func (s Split) Check(shape *model.Shape, format *kernel.Format) error {
	if s.WholeExperts && shape.Routing.Count == 0 {
		return errors.New("--enable-expert-parallel needs a model with experts, and this one has none")
	}
	if s.Ranks == 1 {
		return nil
	}
	unit := 1
	if format != nil {
		unit = vec.Group
	}
	if q := shape.Quantization; q != nil && q.Scheme == kernel.BlockFP8 {
		unit = vec.ScaleRun
	}
	err := cmp.Or(checkTrains(shape), s.checkExperts(shape.Routing, unit))
	for layer := range shape.Layers {
		err = cmp.Or(err, s.checkBlock(shape.Block(layer), unit))
	}
	if err == nil && (s.Ranks-1)*s.shareSize(shape.Vocab) >= shape.Vocab {
		err = fmt.Errorf("the vocabulary of %d is too small to give each rank a part", shape.Vocab)
	}
	if err != nil {
		return fmt.Errorf("--tensor-parallel-size is %d, and %w", s.Ranks, err)
	}
	return nil
}

// shareSize is the tokens that each rank but the last has. Kernels move logits four at a time.
func (s Split) shareSize(vocab int) int { return (vocab + 4*s.Ranks - 1) / (4 * s.Ranks) * 4 }

func checkTrains(shape *model.Shape) error {
	for at, train := range shape.AllTrains() {
		if !train.Plain() {
			return fmt.Errorf("layer %d's %s is a chain of tensor-train cores, which cannot be sharded; only plain low-rank trains can", at.Layer, at.Module)
		}
	}
	return nil
}

func (s Split) checkBlock(b model.Block, unit int) error {
	switch {
	case b.Heads%s.Ranks != 0:
		return fmt.Errorf("it must divide the model's %d query heads", b.Heads)
	case b.KVHeads%s.Ranks != 0 && s.Ranks%b.KVHeads != 0:
		return fmt.Errorf("it must divide the model's %d KV heads, or be a multiple of that", b.KVHeads)
	}
	return cmp.Or(s.checkWidth("the query heads'", b.Heads*b.HeadDim, unit), s.checkWidth("the MLP's", b.Intermediate, unit))
}

func (s Split) checkExperts(r model.Routing, unit int) error {
	if s.WholeExperts {
		if r.Count%s.Ranks != 0 {
			return fmt.Errorf("with --enable-expert-parallel it must divide the model's %d experts", r.Count)
		}
		return nil
	}
	if err := s.checkWidth("an expert's", r.Intermediate, unit); err != nil {
		return fmt.Errorf("%w; --enable-expert-parallel keeps experts whole", err)
	}
	return nil
}

func (s Split) checkWidth(of string, width, unit int) error {
	switch {
	case width%s.Ranks != 0:
		return fmt.Errorf("it must divide %s width of %d", of, width)
	case width/s.Ranks%unit != 0:
		return fmt.Errorf("that cuts %s width of %d into parts of %d, which must be multiples of the %d weights that share a scale", of, width, width/s.Ranks, unit)
	}
	return nil
}

// span is a run of heads, experts or channels.
type span struct{ first, count int }

func (s span) times(size int) span { return span{s.first * size, s.count * size} }

// Part is one rank's share of a Split that has passed its Check.
type Part struct {
	Split
	Rank int
}

// of returns the rank's share of some things. If they are fewer than the ranks, neighbours have the same one.
func (p Part) of(total int) span {
	return span{p.Rank * total / p.Ranks, min(total, max(1, total/p.Ranks))}
}

// cuts has the channels that a rank keeps of each module: inputs if it cutsInputs, and otherwise outputs.
type cuts [model.Modules]span

// cutsInputs reports whether the ranks' results are to be summed.
func cutsInputs(m model.Module) bool { return m == model.Output || m == model.Down }

func (p Part) cuts(b model.Block) cuts {
	queries, keys, mlp := p.of(b.Heads).times(b.HeadDim), p.of(b.KVHeads).times(b.HeadDim), p.of(b.Intermediate)
	return cuts{model.Query: queries, model.Key: keys, model.Value: keys, model.Output: queries, model.Gate: mlp, model.Up: mlp, model.Down: mlp}
}

func (p Part) share(vocab int) model.TokenShare {
	return model.TokenShare{Rank: p.Rank, Size: p.shareSize(vocab)}
}

// Shape returns the shape of the rank's shard.
func (p Part) Shape(whole *model.Shape) *model.Shape {
	s := *whole
	s.Share = p.share(s.Vocab)
	s.Heads, s.KVHeads, s.Intermediate = p.of(s.Heads).count, p.of(s.KVHeads).count, p.of(s.Intermediate).count
	s.Blocks, s.Trains = slices.Clone(s.Blocks), slices.Clone(s.Trains)
	for i := range s.Blocks {
		b := &s.Blocks[i]
		b.Heads, b.KVHeads, b.Intermediate = p.of(b.Heads).count, p.of(b.KVHeads).count, p.of(b.Intermediate).count
	}
	if !p.WholeExperts {
		s.Routing.Intermediate = p.of(s.Routing.Intermediate).count
	}
	for at, train := range whole.AllTrains() {
		s.Trains[at.Layer][at.Module] = cutTrainShape(train, at.Module, p.cuts(whole.Block(at.Layer))[at.Module])
	}
	return &s
}

// Plan returns the formats and key maps of the rank's KV heads.
func (p Part) Plan(whole *kvplan.Plan) *kvplan.Plan {
	plan := *whole
	plan.Heads, plan.FirstHeads = nil, nil
	for _, heads := range whole.Heads {
		kept := p.of(len(heads))
		plan.Heads, plan.FirstHeads = append(plan.Heads, heads[kept.first:][:kept.count]), append(plan.FirstHeads, kept.first)
	}
	return &plan
}
