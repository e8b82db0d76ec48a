// Attention runs a prompt and a few decode steps through kernels of its own spec, on a GPU or
// else in the simulator, and compares the results with plain attention.
package main

//go:generate go tool kerfc build spec.yaml -o kernels

import (
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"

	"github.com/kerf/kerf/kerftest"
	"github.com/kerf/kerf/runtime/device"
	"github.com/kerf/kerf/runtime/kernel"
	"github.com/kerf/kerf/runtime/paged"

	"example.com/attention/kernels"
)

const (
	headDim, queryHeads, kvHeads = 80, 4, 2
	// A row has a token's queries, then its keys, then its values.
	rowHeads = queryHeads + 2*kvHeads

	promptTokens, maxTokens = 126, 130
	// tolerance allows for 6-bit codes.
	tolerance = 0.06
)

var source = kerftest.Source{Specs: []string{"spec.yaml"}}

func main() {
	dev, err := device.Open(0)
	if errors.Is(err, device.ErrNoGPU) {
		dev, err = source.Simulator()
	}
	if err == nil {
		err = errors.Join(run(dev), dev.Close())
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(dev kernel.Device) error {
	m, err := newModel(dev)
	if err != nil {
		return err
	}
	fmt.Println("running on", dev.Info().Name)

	// These stand for what a model's projections would give.
	random, rows := rand.New(rand.NewPCG(1, 1)), make([]bfloat16, maxTokens*rowHeads*headDim)
	for i := range rows {
		rows[i] = truncate(random.NormFloat64())
	}
	blocks := []int32{5, 2, 7, 0, 8, 3, 1, 6, 4}
	for start, end := 0, promptTokens; end <= maxTokens; start, end = end, end+1 {
		chunk := paged.Chunk{Seat: 0, Start: start, Tokens: end - start, Blocks: blocks}
		out, err := m.step(chunk, rows[start*rowHeads*headDim:end*rowHeads*headDim])
		if err != nil {
			return err
		}
		miss := relativeError(out[len(out)-queryHeads*headDim:], attend(rows, end-1))
		fmt.Printf("token %d differs from plain attention by %.1f%%\n", end-1, 100*miss)
		if !(miss < tolerance) {
			return errors.New("that is too much")
		}
	}
	return nil
}

// model is one layer of attention. Closing its device frees it.
type model struct {
	dev          kernel.Device
	cache        *paged.Cache
	widen        kernels.WidenHeads
	in, qkv, out kernel.Ptr
}

func newModel(dev kernel.Device) (*model, error) {
	lib, err := kernel.Open(kernels.Files)
	if err != nil {
		return nil, err
	}
	m, errs := &model{dev: dev}, make([]error, 5)
	m.cache, errs[0] = paged.New(dev, lib, paged.Config{
		Entry: &lib.Attention[0], Layers: 1, KVHeads: kvHeads, Blocks: 9, Seats: 1, MaxLength: maxTokens, MaxRows: promptTokens,
	})
	m.widen, errs[1] = kernels.LoadWidenHeads(dev, lib, kernels.NameWidenHeads)
	m.in, errs[2] = dev.Alloc(2 * promptTokens * rowHeads * headDim)
	m.qkv, errs[3] = dev.Alloc(4 * promptTokens * rowHeads * headDim)
	m.out, errs[4] = dev.Alloc(2 * promptTokens * queryHeads * headDim)
	return m, errors.Join(errs...)
}

func (m *model) step(chunk paged.Chunk, rows []bfloat16) ([]bfloat16, error) {
	if err := binary.Write(memory{m.dev, m.in}, binary.LittleEndian, rows); err != nil {
		return nil, err
	}
	// Any kernel launches like this one, which turns bfloat16 into the float32 that the cache takes.
	perBlock := m.widen.Constants["block_numbers"]
	err := m.widen.Launch(kernel.Grid{X: (len(rows) + perBlock - 1) / perBlock}, kernels.WidenHeadsArgs{
		First: m.in, FirstRowBytes: 2 * rowHeads * headDim, FirstHeadBytes: 2 * headDim, FirstOut: m.qkv,
		Rows: int32(chunk.Tokens), Heads: rowHeads, HeadDim: headDim,
	})
	if err != nil {
		return nil, err
	}
	if err := m.cache.Prepare([]paged.Chunk{chunk}); err != nil {
		return nil, err
	}
	if err := m.cache.Attend(0, m.qkv, m.out); err != nil {
		return nil, err
	}
	out := make([]bfloat16, chunk.Tokens*queryHeads*headDim)
	return out, binary.Read(memory{m.dev, m.out}, binary.LittleEndian, out)
}

// memory lets package binary make one copy to or from an address on a device.
type memory struct {
	dev kernel.Device
	at  kernel.Ptr
}

func (m memory) Write(data []byte) (int, error) { return copied(data, m.dev.Write(m.at, data)) }
func (m memory) Read(data []byte) (int, error)  { return copied(data, m.dev.Read(data, m.at)) }

func copied(data []byte, err error) (int, error) {
	if err != nil {
		return 0, err
	}
	return len(data), nil
}
