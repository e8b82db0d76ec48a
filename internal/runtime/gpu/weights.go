package gpu

import (
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

const tensorAlign = 256

type weights struct {
	embedding, head dense.Matrix
	layers          []layer
	norm            dense.Gains
}

type layer struct {
	attentionNorm, mlpNorm    dense.Gains
	qkv, output, gateUp, down dense.Matrix
}

// placer lays tensors out one after another. Without an uploader it only
// measures them. It stops uploading at the first error.
type placer struct {
	base     kernel.Ptr
	uploader *dense.Uploader
	// layerBits is the width of the layers' weights.
	layerBits int
	bytes     int64
	err       error
}

func (p *placer) place(source *model.Weights, tiedHead bool) weights {
	w := weights{embedding: p.matrix(dense.Stack(source.Embedding), dense.Wide), norm: p.gains(source.Norm)}
	for i := range source.Layers {
		l := &source.Layers[i]
		w.layers = append(w.layers, layer{
			attentionNorm: p.gains(l.AttentionNorm),
			qkv:           p.matrix(dense.Stack(l.Query, l.Key, l.Value), p.layerBits),
			output:        p.matrix(dense.Stack(l.Output), p.layerBits),
			mlpNorm:       p.gains(l.MLPNorm),
			gateUp:        p.matrix(dense.Interleave(l.Gate, l.Up), p.layerBits),
			down:          p.matrix(dense.Stack(l.Down), p.layerBits),
		})
	}
	if w.head = w.embedding; !tiedHead {
		w.head = p.matrix(dense.Stack(source.Head), dense.Wide)
	}
	return w
}

func (p *placer) take(bytes int64) kernel.Ptr {
	at := p.base.Add(p.bytes)
	p.bytes += (bytes + tensorAlign - 1) / tensorAlign * tensorAlign
	return at
}

func (p *placer) matrix(source dense.Source, bits int) dense.Matrix {
	m := source.At(p.take(source.At(0, bits).Bytes()), bits)
	if p.uploader != nil && p.err == nil {
		p.err = p.uploader.Matrix(m, source)
	}
	return m
}

func (p *placer) gains(source model.Matrix) dense.Gains {
	g := dense.Gains{Channels: source.Cols}
	g.Data = p.take(g.Bytes())
	if p.uploader != nil && p.err == nil {
		p.err = p.uploader.Gains(g.Data, source)
	}
	return g
}
