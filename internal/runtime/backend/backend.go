// Package backend is the contract between the engine and the devices that run
// a model.
package backend

import (
	"errors"
	"fmt"

	"gonum.org/v1/gonum/blas/blas32"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// Config is what a back end is opened with.
type Config struct {
	Shape   *model.Shape
	Weights *model.Weights
	// WeightFormat is how the layers' matrices are stored, or nil for 16 bits. The
	// embeddings and the output projection keep 16 bits.
	WeightFormat *kernel.Format
	Plan         *kvplan.Plan
	Limits       batch.Limits
	Graphs       Graphs
	Adapters     AdapterSlots
	// Collective is nil unless Shape, Weights and Plan are one shard of a model.
	Collective Collective
	// Observe, if set, is shown the projections of each layer that has a cache of its own during a step, after
	// their norms and before RoPE: [row][the layer's query, key and value heads][channel]. It must not keep them.
	Observe func(layer int, qkv []float32)
	// ObserveInputs, if set, is shown what each layer's Query, Output, Gate and Down multiply during
	// a step. Key and Value share Query's input, and Up shares Gate's. It must not keep them. Only
	// the CPU calls it.
	ObserveInputs func(layer int, module model.Module, inputs blas32.General)
}

// Graphs says which steps a GPU replays from graphs. It changes no result. Empty is FullGraphs.
type Graphs string

// The choices. DecodeGraphs is for steps in which every chunk has one token.
const (
	NoGraphs     Graphs = "none"
	DecodeGraphs Graphs = "decode"
	FullGraphs   Graphs = "full"
)

// Memory is what the engine needs to know to size the pools.
type Memory struct {
	// A page covers all layers and KV heads of its pool.
	ExactPageBytes   int64
	ColdPageBytes    [pages.MaxTiers]int64
	SlidingPageBytes [pages.Forms]int64
	// FreeBytes is the most that the pools may take.
	FreeBytes int64
}

// PageBytes returns the size of a page of one pool.
func (m *Memory) PageBytes(pool int) *int64 {
	return pages.Pick(pool, &m.ExactPageBytes, &m.ColdPageBytes, &m.SlidingPageBytes)
}

// ErrNotFinite reports logits that are NaN or infinite.
var ErrNotFinite = errors.New("the model's output is not finite; its weights, or an adapter's, may be damaged")

// CheckDraw returns ErrNotFinite for a draw that was made from such logits.
func CheckDraw(drawn *batch.Sampled, vocab int) error {
	if !drawn.Finite() || drawn.Token < 0 || int(drawn.Token) >= vocab {
		return ErrNotFinite
	}
	return nil
}

// CheckLogits refuses a request for count logits from a row on, unless they are whole rows of the last step.
func CheckLogits(first, count, vocab, lastRows int) error {
	if count%vocab != 0 || first < 0 || first > lastRows-count/vocab {
		return fmt.Errorf("%d logits from row %d on are not whole rows of %d within the last step's %d", count, first, vocab, lastRows)
	}
	return nil
}

// Backend runs steps of one model. One goroutine at a time may use it.
type Backend interface {
	Memory() Memory
	// Reserve allocates the pools. It is called once, before the first step.
	Reserve(counts pages.Counts) error
	// Step writes the chunks' keys and values, encodes the pages that they
	// fill, and returns a token for each chunk that samples, in order. The
	// slice is valid until the next step. Logits that are not finite spoil their
	// own draw, as CheckDraw shows, and no other.
	Step(step *batch.Step) ([]batch.Sampled, error)
	// Logits fills dst, a whole number of vocabularies long, with the logits of
	// the last step's rows from first on.
	Logits(first int, dst []float32) error
	Close() error
}

// Spiller is a Backend that does a step's Spills and Restores.
type Spiller interface {
	// ReserveHost allocates slots in host memory for each pool's pages. It is called once, after Reserve.
	ReserveHost(slots pages.Counts) error
}

// Warmer is a Backend whose first step of each shape is slow.
type Warmer interface {
	// Warm prepares the common shapes, after Reserve. It changes no page and no result.
	Warm() error
}

// Queue is a Backend that can take a step while the one before still runs. Its steps
// may hold a batch.Placeholder.
type Queue interface {
	// Submit starts a step, and does not keep it. Up to batch.MaxPlanned may be uncollected.
	Submit(step *batch.Step) error
	// Collect waits for the oldest submitted step, and for no later one. It returns what Step would.
	Collect() ([]batch.Sampled, error)
}
