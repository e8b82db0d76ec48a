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
	bytes    int64
	err      error
}

func (p *placer) place(source *model.Weights, tiedHead bool) weights {
	w := weights{embedding: p.matrix(dense.Stack(source.Embedding)), norm: p.gains(source.Norm)}
	for i := range source.Layers {
		l := &source.Layers[i]
		w.layers = append(w.layers, layer{
			attentionNorm: p.gains(l.AttentionNorm),
			qkv:           p.matrix(dense.Stack(l.Query, l.Key, l.Value)),
			output:        p.matrix(dense.Stack(l.Output)),
			mlpNorm:       p.gains(l.MLPNorm),
			gateUp:        p.matrix(dense.Interleave(l.Gate, l.Up)),
			down:          p.matrix(dense.Stack(l.Down)),
		})
	}
	if w.head = w.embedding; !tiedHead {
		w.head = p.matrix(dense.Stack(source.Head))
	}
	return w
}

func (p *placer) take(bytes int64) kernel.Ptr {
	at := p.base.Add(p.bytes)
	p.bytes += (bytes + tensorAlign - 1) / tensorAlign * tensorAlign
	return at
}

func (p *placer) matrix(source dense.Source) dense.Matrix {
	m := source.At(p.take(source.At(0).Bytes()))
	if p.uploader != nil && p.err == nil {
		p.err = p.uploader.Matrix(m.Data, source)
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
