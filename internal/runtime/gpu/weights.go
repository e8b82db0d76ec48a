package gpu

import (
	"runtime"
	"slices"
	"sync"

	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

const tensorAlign = 256

type weights struct {
	embedding, head projection
	layers          []layer
	norm            dense.Gains
	layerInputs     *layerInputs
}

type layer struct {
	attentionNorm, mlpNorm    dense.Gains
	qkv, output, gateUp, down projection
	// The rest is as in model.Layer, and is zero where that is.
	queryNorm, keyNorm, attentionOutNorm, mlpOutNorm dense.Gains
	inputGate                                        *inputGate
	experts                                          *routed
	scale                                            *float32
}

// placer lays tensors out one after another. Without an uploader it only
// measures them. It stops uploading at the first error.
type placer struct {
	*Backend
	base     kernel.Ptr
	uploader *dense.Uploader
	bytes    int64
	err      error
	// unpacked has the trains whose places are taken and still empty.
	unpacked []unpacked
}

type unpacked struct {
	at   kernel.Ptr
	pack func() []byte
}

func (p *placer) place(source *model.Weights) weights {
	s := p.shape
	w := weights{norm: p.gains(source.Norm), layerInputs: p.layerInputs(source.LayerInputs)}
	w.embedding = p.vocabulary(p.table(source.Embedding), s.Vocab, s.Hidden)
	for i := range source.Layers {
		w.layers = append(w.layers, p.layer(&source.Layers[i], s.Block(i)))
	}
	head := w.embedding.matrix
	if !s.TiedHead {
		head = p.table(source.Head)
	}
	w.head = p.vocabulary(head, s.Hidden, s.Vocab)
	p.uploadTrains()
	return w
}

func (p *placer) layer(l *model.Layer, block model.Block) layer {
	placed := layer{
		attentionNorm: p.gains(l.AttentionNorm), queryNorm: p.gains(l.QueryNorm), keyNorm: p.gains(l.KeyNorm),
		qkv: p.projection(l, attentionModules(&block.Attention)...), output: p.projection(l, model.Output),
		attentionOutNorm: p.gains(l.AttentionOutNorm), mlpNorm: p.gains(l.MLPNorm), mlpOutNorm: p.gains(l.MLPOutNorm),
		inputGate: p.inputGate(l.InputGate), experts: p.experts(l.Experts),
	}
	if block.Intermediate > 0 {
		placed.gateUp, placed.down = p.projection(l, model.Gate, model.Up), p.projection(l, model.Down)
	}
	if len(l.Scale.Data) > 0 {
		placed.scale = &widened(l.Scale)[0]
	}
	return placed
}

func widened(vector model.Matrix) []float32 {
	values := make([]float32, vector.Cols)
	if len(vector.Data) > 0 {
		vec.Widen(values, vector.Data, vector.DType)
	}
	return values
}

func floats(values []float32) model.Matrix {
	return model.Matrix{Rows: 1, Cols: len(values), DType: model.F32, Data: vec.Bytes(values)}
}

func (p *placer) take(bytes int64) kernel.Ptr {
	at := p.base.Add(p.bytes)
	p.bytes += (bytes + tensorAlign - 1) / tensorAlign * tensorAlign
	return at
}

func (p *placer) uploads() bool { return p.uploader != nil && p.err == nil }

// read copies a view only as it is uploaded, so that the host holds one tensor's at a time.
func (p *placer) read(m model.Matrix) model.Matrix {
	if p.uploads() {
		return m.Compact()
	}
	return m
}

func (p *placer) packed(bytes int64, pack func() []byte) kernel.Ptr {
	at := p.take(bytes)
	if p.uploads() {
		p.unpacked = append(p.unpacked, unpacked{at, pack})
	}
	return at
}

// uploadTrains packs one on each core at a time.
func (p *placer) uploadTrains() {
	for round := range slices.Chunk(p.unpacked, runtime.GOMAXPROCS(0)) {
		var packing sync.WaitGroup
		packed := make([][]byte, len(round))
		for i := range round {
			packing.Go(func() { packed[i] = round[i].pack() })
		}
		packing.Wait()
		for i := range round {
			if p.err != nil {
				return
			}
			p.err = p.dev.Write(round[i].at, packed[i])
		}
	}
}

func (p *placer) matrix(source dense.Source, bits int) dense.Matrix {
	m := source.At(p.take(source.At(0, bits).Bytes()), bits)
	if p.uploads() {
		p.err = p.uploader.Matrix(m, source)
	}
	return m
}

func (p *placer) gains(source model.Matrix) dense.Gains {
	g := dense.Gains{Channels: source.Cols}
	if g.Channels == 0 {
		return g
	}
	g.Data = p.take(g.Bytes())
	if p.uploads() {
		p.err = p.uploader.Gains(g.Data, source)
	}
	return g
}
