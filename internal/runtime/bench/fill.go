package bench

import (
	"encoding/binary"
	"math"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// patternBytes is about how much random data is made; it repeats through a pool.
const patternBytes = 16 << 20

// fill reserves the pools and the rows, and gives them random data: zeros can
// run faster than real data does.
func (a *Attention) fill(counts pages.Counts, rows int) (err error) {
	if err := a.cache.Reserve(a.geometry, counts); err != nil {
		return err
	}
	if err := a.fillPool(false, &a.Entry.Exact, counts.Exact); err != nil {
		return err
	}
	if a.Entry.Cold != nil {
		if err := a.fillPool(true, a.Entry.Cold, counts.Cold); err != nil {
			return err
		}
	}
	var qkv []byte
	for range rows * (a.Shape.Heads + 2*a.Shape.KVHeads) * a.Shape.HeadDim {
		qkv = binary.LittleEndian.AppendUint32(qkv, math.Float32bits(float32(a.random.NormFloat64())))
	}
	if a.qkv, err = a.Device.Alloc(int64(len(qkv))); err != nil {
		return err
	}
	if a.out, err = a.Device.Alloc(int64(2 * rows * a.Shape.Heads * a.Shape.HeadDim)); err != nil {
		return err
	}
	return a.Device.Write(a.qkv, qkv)
}

func (a *Attention) fillPool(cold bool, layout *kernel.Page, count int) error {
	pageBytes := layout.Bytes * a.Shape.KVHeads
	patternPages := min(count, patternBytes/pageBytes+1)
	pattern := make([]byte, patternPages*pageBytes)
	for page := 0; page < len(pattern); page += layout.Bytes {
		for tile := range a.Entry.PageTokens / kernel.TileTokens {
			data := pattern[page+tile*layout.TileBytes:]
			a.fillSide(data, &layout.Keys, a.Library.Format(a.Entry.Keys))
			a.fillSide(data, &layout.Values, a.Library.Format(a.Entry.Values))
		}
	}
	for layer := range a.Shape.Layers {
		for page := 0; page < count; page += patternPages {
			to := a.cache.PageAddress(cold, layer, int32(page), 0)
			if err := a.Device.Write(to, pattern[:min(patternPages, count-page)*pageBytes]); err != nil {
				return err
			}
		}
	}
	return nil
}

// fillSide writes what vectors of unit Gaussians would be stored as.
func (a *Attention) fillSide(tile []byte, side *kernel.Side, format *kernel.Format) {
	rms := 1.0
	if format.Rotated() {
		rms /= math.Sqrt(float64(a.Shape.HeadDim))
	}
	draw := func() uint16 { return uint16(a.random.Uint32()) }
	switch side.Code {
	case kernel.F16:
		draw = func() uint16 { return half.F16(float32(rms * a.random.NormFloat64())) }
	case kernel.BF16:
		draw = func() uint16 { return half.BF16(float32(rms * a.random.NormFloat64())) }
	case kernel.Codebook:
		fillHalves(tile[side.Scales:][:2*kernel.TileTokens], func() uint16 {
			return half.BF16(float32(rms * (0.9 + 0.2*a.random.Float64())))
		})
	}
	for _, run := range side.Runs {
		fillHalves(tile[run.Offset:][:4*run.Words*32], draw)
	}
}

func fillHalves(data []byte, draw func() uint16) {
	for i := 0; i < len(data); i += 2 {
		binary.LittleEndian.PutUint16(data[i:], draw())
	}
}
