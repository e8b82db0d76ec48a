package bench

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/runtime/attend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	// distinctPages are random; they repeat through a pool.
	distinctPages, distinctSummaries = 64, 16384
	// distinctRows likewise repeat through a step.
	distinctRows = 1024
	// copyBytes is about the size of one copy to the device.
	copyBytes = 16 << 20
	warpLanes = 32
)

// fill reserves the pools and the rows, and gives them random data: zeros can
// run faster than real data does.
func (a *Attention) fill(counts pages.Counts, rows int) error {
	if err := a.cache.Reserve(counts); err != nil {
		return err
	}
	if err := a.fillPool(attend.Exact, &a.Entry.Exact, a.exactPages(min(counts.Exact, distinctPages)), counts.Exact); err != nil {
		return err
	}
	if count := counts.Cold[0]; count > 0 {
		pattern, err := a.coldPages(min(counts.Exact, count, distinctPages))
		if err != nil {
			return err
		}
		if err := a.fillPool(0, &a.Entry.Cold, pattern, count); err != nil {
			return err
		}
	}
	if a.Select > 0 {
		if err := a.fillSummaries(*counts.Of(a.geometry.Coldest())); err != nil {
			return err
		}
	}
	return a.fillRows(rows)
}

func (a *Attention) fillRows(rows int) (err error) {
	rowBytes := 4 * (a.Shape.Heads + 2*a.Shape.KVHeads) * a.Shape.HeadDim
	var qkv []byte
	for range min(rows, distinctRows) * rowBytes / 4 {
		qkv = binary.LittleEndian.AppendUint32(qkv, math.Float32bits(float32(a.random.NormFloat64())))
	}
	if a.qkv, err = a.Device.Alloc(int64(rows) * int64(rowBytes)); err != nil {
		return err
	}
	a.out, err = a.Device.Alloc(int64(2 * rows * a.Shape.Heads * a.Shape.HeadDim))
	for row := 0; row < rows && err == nil; row += distinctRows {
		err = a.Device.Write(a.qkv.Add(int64(row)*int64(rowBytes)), qkv[:min(distinctRows, rows-row)*rowBytes])
	}
	return err
}

func (a *Attention) fillPool(tier int, layout *kernel.Page, pattern []byte, count int) error {
	return a.repeat(pattern, layout.Bytes*a.Shape.KVHeads, count, func(layer, page int) kernel.Ptr { return a.cache.PageAddress(tier, layer, int32(page), 0) })
}

// fillSummaries gives far more pages a summary of their own than have their own keys, so that few scores are equal.
func (a *Attention) fillSummaries(count int) error {
	const typical, spread, scale = 60, 30, 0.03
	dim := a.Shape.HeadDim
	size := kernel.SummaryBytes(dim)
	pattern := make([]byte, min(count, distinctSummaries)*a.Shape.KVHeads*size)
	for summary := range slices.Chunk(pattern, size) {
		for i := range 2 * dim {
			summary[i] = byte(kernel.SummaryZero + (1-2*(i/dim))*(typical+a.random.IntN(2*spread)-spread))
		}
		binary.LittleEndian.PutUint32(summary[2*dim:], math.Float32bits(scale))
	}
	return a.repeat(pattern, size*a.Shape.KVHeads, count, func(layer, page int) kernel.Ptr { return a.cache.SummaryAddress(layer, int32(page), 0) })
}

// repeat fills that many pages of every layer with whole pages of a pattern.
func (a *Attention) repeat(pattern []byte, pageBytes, count int, address func(layer, page int) kernel.Ptr) error {
	pattern = bytes.Repeat(pattern, min(copyBytes, count*pageBytes)/len(pattern)+1)
	patternPages := len(pattern) / pageBytes
	for page := 0; page < count; page += patternPages {
		if err := a.Device.Write(address(0, page), pattern[:min(patternPages, count-page)*pageBytes]); err != nil {
			return err
		}
	}
	for layer := 1; layer < a.Shape.Layers; layer++ {
		if err := a.Device.Copy(address(layer, 0), address(0, 0), int64(count)*int64(pageBytes)); err != nil {
			return err
		}
	}
	return nil
}

// exactPages returns what vectors of unit Gaussians would be appended as.
func (a *Attention) exactPages(count int) []byte {
	layout := &a.Entry.Exact
	data := make([]byte, count*a.Shape.KVHeads*layout.Bytes)
	for page := range slices.Chunk(data, layout.Bytes) {
		for tile := range a.Entry.PageTokens / kernel.TileTokens {
			a.fillSide(page[tile*layout.TileBytes:], layout.Keys, a.pair.Keys)
			a.fillSide(page[tile*layout.TileBytes:], layout.Values, a.pair.Values)
		}
	}
	return data
}

func (a *Attention) fillSide(tile []byte, parts []kernel.Part, format *kernel.Format) {
	rms, round := 1.0, half.F16
	if format.Rotated() {
		rms /= math.Sqrt(float64(a.Shape.HeadDim))
	}
	if format.ExactCode() == kernel.BF16 {
		round = half.BF16
	}
	for _, part := range parts {
		for _, run := range part.Runs {
			for number := range slices.Chunk(tile[run.Offset:][:run.Bits/8*warpLanes], 2) {
				binary.LittleEndian.PutUint16(number, round(float32(rms*a.random.NormFloat64())))
			}
		}
	}
}

// coldPages has the device encode the first exact pages, so that the codes, scales,
// tables and bases of any format are those of real data.
func (a *Attention) coldPages(count int) ([]byte, error) {
	// Encode leaves the padding alone, and it is read back with the rest.
	data := make([]byte, count*a.Shape.KVHeads*a.Entry.Cold.Bytes)
	first := a.cache.PageAddress(0, 0, 0, 0)
	if err := a.Device.Fill(first, int64(len(data)), 0); err != nil {
		return nil, err
	}
	length := a.geometry.SinkPages + 1
	for page := range int32(count) {
		table := slices.Repeat([]int32{page}, length)
		fillsPage := batch.Chunk{
			Tokens: []int32{0}, Start: length*a.Entry.PageTokens - 1, Exact: table, Cold: [pages.MaxTiers][]int32{table},
		}
		if err := a.cache.Prepare(&batch.Step{Chunks: []batch.Chunk{fillsPage}}, 1); err != nil {
			return nil, err
		}
		if err := a.cache.Finish(); err != nil {
			return nil, err
		}
	}
	return data, a.Device.Read(data, first)
}
