// Package paged runs causal attention over a compressed KV cache, for a program that has its own
// model and hands out its own blocks, as vLLM does.
//
// A block holds one page of tokens in the formats of a spec's attention entry. Beside its blocks, a
// sequence has a seat, which holds 16-bit copies of the pages that it reads exact: those with its
// first 16 tokens, a token's own, and those with the 32 tokens before that one.
package paged

import (
	"errors"
	"fmt"
	"math"

	"github.com/kerf/kerf/runtime/kernel"
)

const (
	sinkTokens   = 16
	recentTokens = 32
)

var errClosed = errors.New("the cache is closed")

// Config sizes a cache.
type Config struct {
	// Entry is one of the library's Attention. It gives the head dim, the query heads for each KV
	// head, the formats and the page size, and any window, soft cap and score scale.
	Entry           *kernel.Attention
	Layers, KVHeads int
	// Blocks is the number of blocks, each with a page for every layer and KV head.
	Blocks int
	// Seats is the most sequences at once, MaxLength the most tokens in one, and MaxRows the most in a step.
	Seats, MaxLength, MaxRows int
	// RopeFrequencies, unless empty, has the cache apply RoPE: channels i and i + len(RopeFrequencies)
	// of queries and keys turn by the token's position times element i. Its length is a multiple of 4.
	RopeFrequencies []float32
}

// Cache is the keys and values of a model on a device. One goroutine at a time may use it.
type Cache struct {
	dev     kernel.Device
	config  Config
	entry   kernel.Attention
	kernels kernels
	// width is the most pages in a sequence, and workers the number that share a decode step.
	sinkPages, recentPages, width, workers int
	buffers

	// lengths has the tokens in each seat.
	lengths []int
	step    step
}

// New loads the entry's kernels and allocates all the memory that the cache will use.
func New(dev kernel.Device, lib *kernel.Library, config Config) (*Cache, error) {
	if err := config.check(lib); err != nil {
		return nil, err
	}
	pageTokens := config.Entry.PageTokens
	c := &Cache{
		dev: dev, config: config, entry: *config.Entry, lengths: make([]int, config.Seats),
		sinkPages: ceilDiv(sinkTokens, pageTokens), recentPages: ceilDiv(recentTokens, pageTokens), width: ceilDiv(config.MaxLength, pageTokens),
	}
	if err := c.kernels.load(dev, lib, &c.entry); err != nil {
		return nil, err
	}
	decode := c.kernels.decode
	c.workers = max(1, dev.Info().Multiprocessors*decode.Constants["resident_blocks"]*decode.Threads/warpLanes/c.workerWarps())
	if err := c.allocate(); err != nil {
		return nil, errors.Join(fmt.Errorf("KV cache: %w", err), c.Close())
	}
	c.step.seated, c.step.words = make([]bool, config.Seats), make([]int32, 0, c.inputWords(config.Seats))
	return c, nil
}

// check refuses sizes that would overflow, here or in a kernel.
func (c *Config) check(lib *kernel.Library) error {
	if c.Entry == nil {
		return errors.New("the config has no Entry; take one from the library's Attention")
	}
	keys := lib.Format(c.Entry.Keys)
	if keys == nil {
		return fmt.Errorf("entry %q is not from this library", c.Entry.Name)
	}
	if keys.Calibrated() {
		return fmt.Errorf("format %s needs calibration, which only Kerf's own runtime applies", keys.Name)
	}
	for _, size := range []struct {
		name        string
		value, most int
	}{
		{"Layers", c.Layers, 1 << 10}, {"KVHeads", c.KVHeads, 1 << 8}, {"Blocks", c.Blocks, 1 << 24},
		{"Seats", c.Seats, 1 << 14}, {"MaxLength", c.MaxLength, 1 << 24}, {"MaxRows", c.MaxRows, 1 << 17},
	} {
		if size.value < 1 || size.value > size.most {
			return fmt.Errorf("%s is %d, and must be from 1 to %d", size.name, size.value, size.most)
		}
	}
	if 2*c.Seats*(c.MaxLength+c.Entry.PageTokens) > math.MaxInt32 {
		return fmt.Errorf("%d Seats with a MaxLength of %d are more than the 2³⁰ tokens that the kernels count", c.Seats, c.MaxLength)
	}
	if span := len(c.RopeFrequencies); span%4 != 0 || 2*span > c.Entry.HeadDim {
		return fmt.Errorf("there are %d RopeFrequencies, and there must be a multiple of 4 up to %d", span, c.Entry.HeadDim/2)
	}
	return nil
}

func (c *Cache) heads() int     { return c.config.KVHeads * c.entry.Group }
func (c *Cache) ringPages() int { return c.sinkPages + c.recentPages + 1 }

func ceilDiv(x, y int) int { return (x + y - 1) / y }
