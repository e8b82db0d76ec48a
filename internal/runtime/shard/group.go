package shard

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
)

// Rank is the back end of one shard.
type Rank interface {
	backend.Backend
	backend.Spiller
	backend.Adaptable
	// ShareLogits does its part while another rank is asked for the Logits of some rows.
	ShareLogits(first, rows int) error
}

// group gives all ranks the same steps and page numbers. Once one fails, so does every later call.
type group struct {
	split    Split
	shape    *model.Shape
	slotRank int
	ranks    []Rank
	crew     *crew

	// The tasks of a step are made once, and take step and leave drawn, so that it allocates nothing.
	stepOne func(rank int) error
	step    *batch.Step
	drawn   [][]batch.Sampled
	// lastRows is the size of the latest step.
	lastRows int
}

// Open returns one back end over ranks that open makes, all at once, each from the config of
// its shard. It is a Spiller, a Warmer and Adaptable, and a Queue if they are. Closing it leaves link open.
func Open(whole backend.Config, split Split, link Link, open func(rank int, config backend.Config) (Rank, error)) (backend.Backend, error) {
	if whole.Observe != nil || whole.ObserveInputs != nil {
		return nil, errors.New("a model's activations cannot be observed with --tensor-parallel-size")
	}
	if err := split.Check(whole.Shape, whole.WeightFormat); err != nil {
		return nil, err
	}
	g := &group{
		split: split, shape: whole.Shape, slotRank: whole.Adapters.Rank,
		ranks: make([]Rank, split.Ranks), drawn: make([][]batch.Sampled, split.Ranks), crew: newCrew(split.Ranks, link.Abort),
	}
	g.stepOne = func(rank int) (err error) {
		g.drawn[rank], err = g.ranks[rank].Step(g.step)
		return err
	}
	err := g.crew.run(func(rank int) error {
		opened, err := open(rank, Part{split, rank}.config(whole, link))
		if err == nil {
			g.ranks[rank] = opened
		}
		return err
	})
	if err != nil {
		_ = g.Close() // the first failure is the one to report
		return nil, err
	}
	if _, ok := g.ranks[0].(backend.Queue); ok {
		return newQueue(g), nil
	}
	return g, nil
}

func (p Part) config(whole backend.Config, link Link) backend.Config {
	config := whole
	config.Shape, config.Weights, config.Plan = p.Shape(whole.Shape), p.Weights(whole.Shape, whole.Weights), p.Plan(whole.Plan)
	if config.Collective = link.Rank(p.Rank); !link.Captures() {
		config.Graphs = backend.NoGraphs
	}
	return config
}

// Memory counts every rank as having the largest pages and the least room of any, so that pools which fit in all fit in each.
func (g *group) Memory() backend.Memory {
	count := int64(len(g.ranks))
	all := backend.Memory{FreeBytes: count * g.ranks[0].Memory().FreeBytes}
	for _, rank := range g.ranks {
		one := rank.Memory()
		all.FreeBytes = min(all.FreeBytes, count*one.FreeBytes)
		for _, pool := range pages.AllPools() {
			*all.PageBytes(pool) = max(*all.PageBytes(pool), *one.PageBytes(pool)*count)
		}
	}
	return all
}

func (g *group) Reserve(counts pages.Counts) error {
	return g.crew.run(func(rank int) error { return g.ranks[rank].Reserve(counts) })
}

func (g *group) ReserveHost(slots pages.Counts) error {
	return g.crew.run(func(rank int) error { return g.ranks[rank].ReserveHost(slots) })
}

func (g *group) Warm() error {
	return g.crew.run(func(rank int) error {
		if warmer, ok := g.ranks[rank].(backend.Warmer); ok {
			return warmer.Warm()
		}
		return nil
	})
}

func (g *group) Step(step *batch.Step) ([]batch.Sampled, error) {
	g.step, g.lastRows = step, step.Rows()
	return g.draw(g.stepOne)
}

// draw checks that the ranks agree, since each feeds its own tokens to the next step.
func (g *group) draw(task func(rank int) error) ([]batch.Sampled, error) {
	if err := g.crew.run(task); err != nil {
		return nil, err
	}
	for rank, drawn := range g.drawn {
		for i := range drawn {
			if own, first := drawn[i].Token, g.drawn[0][i].Token; own != first {
				g.crew.fail(fmt.Errorf("tensor-parallel ranks 0 and %d drew different tokens, %d and %d", rank, first, own))
				return nil, g.crew.failure
			}
		}
	}
	return g.drawn[0], nil
}

// Logits reads those that the first rank gathers. A bad request, and logits that are not finite, leave the ranks in step.
func (g *group) Logits(first int, dst []float32) error {
	if err := backend.CheckLogits(first, len(dst), g.shape.Vocab, g.lastRows); err != nil {
		return err
	}
	var notFinite error
	err := g.crew.run(func(rank int) error {
		if rank > 0 {
			return g.ranks[rank].ShareLogits(first, len(dst)/g.shape.Vocab)
		}
		err := g.ranks[0].Logits(first, dst)
		if errors.Is(err, backend.ErrNotFinite) {
			notFinite, err = err, nil
		}
		return err
	})
	return cmp.Or(err, notFinite)
}

func (g *group) Close() (err error) {
	g.crew.dismiss()
	for _, rank := range g.ranks {
		if rank != nil {
			err = cmp.Or(err, rank.Close())
		}
	}
	g.crew.failure = cmp.Or(g.crew.failure, errors.New("the ranks are closed"))
	return err
}

// queue is a group of ranks that can take a step ahead.
type queue struct {
	*group
	submitOne, collectOne func(rank int) error
}

func newQueue(g *group) *queue {
	var queues []backend.Queue
	for _, rank := range g.ranks {
		queues = append(queues, rank.(backend.Queue))
	}
	return &queue{
		group:     g,
		submitOne: func(rank int) error { return queues[rank].Submit(g.step) },
		collectOne: func(rank int) (err error) {
			g.drawn[rank], err = queues[rank].Collect()
			return err
		},
	}
}

func (q *queue) Submit(step *batch.Step) error {
	q.step, q.lastRows = step, step.Rows()
	return q.crew.run(q.submitOne)
}

func (q *queue) Collect() ([]batch.Sampled, error) { return q.draw(q.collectOne) }
