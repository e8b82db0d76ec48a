package cpu

import (
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

// lookUp fills dst with a token's row of a table, or with zeros if another rank has that.
func (b *Backend) lookUp(dst []float32, table *model.Matrix, token int) {
	first, count := b.shape.HeldTokens()
	if token < first || token >= first+count {
		clear(dst)
		return
	}
	widenRow(dst, table, token-first)
}

// embed starts the residual stream. All ranks but one add zeros to a row, so their sum is exact.
func (b *Backend) embed() {
	if b.peers.collective == nil {
		b.eachRow(func(w *worker, row int) {
			w.lookUpRow(row)
			w.finishEmbedding(row)
		})
		return
	}
	b.eachRow((*worker).lookUpRow)
	b.allReduce(b.residual)
	b.eachRow((*worker).finishEmbedding)
}

func (w *worker) lookUpRow(row int) {
	w.lookUp(w.residual.Row(row, w.shape.Hidden), &w.weights.Embedding, w.plan.rows[row].token())
}

// multiplyHead leaves the logits of the whole vocabulary.
func (b *Backend) multiplyHead(input vec.Grid, rows int, logits vec.Grid) {
	if b.peers.collective == nil {
		b.project(input, rows, product{b.weights.Head, logits})
		return
	}
	size := b.shape.Share.Size
	for first := 0; first < rows; first += logitRows {
		count := min(logitRows, rows-first)
		shares := b.gatherShares(input.At(first, 0), count)
		for run := range len(shares) / size {
			rank, row := run/count, first+run%count
			copy(logits.Row(row, b.shape.Vocab)[rank*size:], shares[run*size:][:size])
		}
	}
}

// gatherShares returns the logits of up to logitRows rows, as [rank][row][token of its share].
func (b *Backend) gatherShares(input vec.Grid, rows int) []float32 {
	p, share := &b.peers, b.shape.Share
	shares := p.shares[:p.collective.Ranks()*rows*share.Size]
	b.project(input, rows, product{b.weights.Head, vec.Grid{Data: shares[share.Rank*rows*share.Size:], Stride: share.Size}})
	if p.err == nil {
		p.err = p.collective.AllGather(backend.Floats{Host: shares})
	}
	return shares
}

// ShareLogits does a shard's part while another rank is asked for the Logits of some rows.
func (b *Backend) ShareLogits(first, rows int) error {
	if err := b.checkLogits(first, rows*b.shape.Vocab); err != nil {
		return err
	}
	for end := first + rows; first < end; first += logitRows {
		b.gatherShares(b.normed.At(first, 0), min(logitRows, end-first))
	}
	return b.peers.err
}
