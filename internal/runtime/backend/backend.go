// Package backend is the contract between the engine and the devices that run
// a model.
package backend

import (
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// Config is what a back end is opened with.
type Config struct {
	Shape        *model.Shape
	Weights      *model.Weights
	Keys, Values *kernel.Format
	Limits       batch.Limits
}

// Memory is what the engine needs to know to size the pools.
type Memory struct {
	// PageTokens is the number of tokens in a page.
	PageTokens int
	// ExactPageBytes and ColdPageBytes cover all layers and KV heads. The
	// second is zero for the exact cache.
	ExactPageBytes, ColdPageBytes int64
	// FreeBytes is the most that the pools may take.
	FreeBytes int64
}

// Backend runs steps of one model. One goroutine at a time may use it.
type Backend interface {
	Memory() Memory
	// Reserve allocates the pools. It is called once, before the first step.
	Reserve(geometry pages.Geometry, counts pages.Counts) error
	// Step writes the chunks' keys and values, encodes the pages that they
	// fill, and returns a token for each chunk that samples, in order. The
	// slice is valid until the next step.
	Step(step *batch.Step) ([]batch.Sampled, error)
	Close() error
}
