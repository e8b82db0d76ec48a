package bench

import (
	"errors"
	"fmt"

	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	// matmulCycleBytes of weights are read before any is read again, so that none is found in L2.
	matmulCycleBytes = 1 << 30
	// A graph has a layer for each copy of the weights, within these bounds.
	minMatmulLayers, maxMatmulLayers = 16, 1024
)

// Matmuls times the four matmuls of a layer, with the epilogues that a step gives them.
type Matmuls struct {
	allocations
	// products is by layer. The layers have equal weights at different addresses.
	products [][4]dense.Product
}

// MatmulResult is the time of one layer's matmuls.
type MatmulResult struct {
	Weights string `json:"weights"`
	Rows    int    `json:"rows"`
	// Layers is how many the graph holds.
	Layers       int     `json:"layers"`
	Microseconds float64 `json:"microseconds"`
	// GBPerSecond counts the weights alone.
	GBPerSecond     float64 `json:"gb_per_second"`
	TFLOPsPerSecond float64 `json:"tflops_per_second"`
}

func (r MatmulResult) String() string {
	return fmt.Sprintf("%-5s %5d rows  %8.1f µs  %5.0f GB/s  %5.0f TFLOP/s", r.Weights, r.Rows, r.Microseconds, r.GBPerSecond, r.TFLOPsPerSecond)
}

// NewMatmuls uploads seeded weights of so many bits, and activations for up to maxRows rows.
func NewMatmuls(device TimedDevice, shape model.Shape, bits, maxRows int) (*Matmuls, error) {
	if shape.Hidden%dense.Multiple != 0 {
		return nil, fmt.Errorf("the hidden size is %d, and the GPU needs a multiple of %d", shape.Hidden, dense.Multiple)
	}
	if shape.Intermediate == 0 || !shape.Has(0, model.Value) {
		return nil, errors.New("this times a layer's seven projections, and the model's first layer lacks some; kerf bench step times any model")
	}
	shape.Blocks, shape.LayerInput = nil, 0
	cycleBytes := min(matmulCycleBytes, device.Info().FreeBytes/2)
	width := max(shape.Hidden, dense.Padded(shape.Intermediate), shape.Heads*shape.HeadDim)
	// The embeddings stand in for activations, at their own small scale.
	shape.Layers, shape.Vocab = 1, maxRows*width/shape.Hidden+1
	weights, m := model.Random(&shape, 1), &Matmuls{allocations: allocations{device: device}}
	l, uploader := &weights.Layers[0], dense.NewUploader(device, dense.StagingBytes)
	layer := m.newLayer(&shape, maxRows, width, weights.Embedding.Data)
	m.do(func() error { return uploader.Gains(layer[1].Next.Gains.Data, l.MLPNorm) })

	rounded := m.alloc(dense.RoundedBytes(maxRows, width))
	var layerBytes int64
	sources := []dense.Source{dense.Stack(l.Query, l.Key, l.Value), dense.Stack(l.Output), dense.Interleave(l.Gate, l.Up), dense.Stack(l.Down)}
	for i, source := range sources {
		layer[i].Rounded = rounded
		layer[i].Weights = source.At(m.alloc(source.At(0, bits).Bytes()), bits)
		m.do(func() error { return uploader.Matrix(layer[i].Weights, source) })
		layerBytes += layer[i].Weights.Bytes()
	}
	m.products = append(m.products, layer)
	for int64(len(m.products))*layerBytes < cycleBytes && len(m.products) < maxMatmulLayers && m.err == nil {
		for i := range layer {
			w, first := &layer[i].Weights, layer[i].Weights.Data
			w.Data = m.alloc(w.Bytes())
			m.do(func() error { return device.Copy(w.Data, first, w.Bytes()) })
		}
		m.products = append(m.products, layer)
	}
	if m.err != nil {
		return nil, errors.Join(m.err, m.Close())
	}
	return m, nil
}

// newLayer returns a layer's products without their weights.
func (m *Matmuls) newLayer(shape *model.Shape, rows, width int, random []byte) [4]dense.Product {
	filled := func(bytes int64) kernel.Ptr {
		p := m.alloc(bytes)
		m.do(func() error { return m.device.Fill(p, bytes, 0) })
		return p
	}
	activations := func() kernel.Ptr {
		p := m.alloc(2 * int64(rows*width))
		m.do(func() error { return m.device.Write(p, random[:2*rows*width]) })
		return p
	}
	norm := dense.Normed{
		Gains:  dense.Gains{Data: m.alloc(4 * int64(shape.Hidden)), Channels: shape.Hidden},
		Values: activations(), Squares: filled(dense.SquaresBytes(rows, shape.Hidden)),
	}
	residual, gated := filled(4*int64(rows*shape.Hidden)), activations()
	qkv := m.alloc(4 * int64(rows*(shape.Heads+2*shape.KVHeads)*shape.HeadDim))
	return [4]dense.Product{
		{Out: qkv, X: norm.Values, Squares: norm.Squares, Eps: shape.NormEps},
		{Out: residual, X: activations(), Epilogue: dense.Add, Next: norm},
		{Out: gated, X: norm.Values, Squares: norm.Squares, Eps: shape.NormEps, Epilogue: dense.Gate},
		{Out: residual, X: gated, Epilogue: dense.Add, Next: norm},
	}
}

// Time returns the median of so many measurements. The result's Weights is left to the caller.
func (m *Matmuls) Time(kernels *dense.Kernels, rows, repeats int) (result MatmulResult, err error) {
	scratch, err := m.device.Alloc(kernels.MatmulScratchBytes())
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, m.device.Free(scratch)) }()
	layers := max(minMatmulLayers, len(m.products))
	elapsed, err := timeGraph(m.device, repeats, func() (err error) {
		for layer := range layers {
			for _, p := range m.products[layer%len(m.products)] {
				p.Rows = rows
				err = errors.Join(err, kernels.Matmul(p, scratch))
			}
		}
		return err
	})
	if err != nil {
		return result, err
	}
	seconds := elapsed.Seconds() / float64(layers)
	result = MatmulResult{Rows: rows, Layers: layers, Microseconds: seconds * 1e6}
	for _, p := range m.products[0] {
		result.GBPerSecond += float64(p.Weights.Bytes()) / seconds / 1e9
		result.TFLOPsPerSecond += 2 * float64(rows) * float64(p.Weights.Outputs) * float64(p.Weights.Inputs) / seconds / 1e12
	}
	return result, nil
}
