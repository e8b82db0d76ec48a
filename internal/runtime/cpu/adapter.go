package cpu

import (
	"fmt"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

// adapter is never written once it is prepared, so a slot just points to it.
type adapter struct {
	owner           *Backend
	layers          [][model.Modules]pair
	embedding, head pair
	bytes           int64
}

// PrepareAdapter implements backend.Adaptable.
func (b *Backend) PrepareAdapter(source *model.Adapter) (backend.PreparedAdapter, error) {
	if err := source.Fits(b.shape, b.slotRank); err != nil {
		return nil, err
	}
	a := &adapter{owner: b, layers: make([][model.Modules]pair, b.shape.Layers)}
	a.take(&a.embedding, &source.Embedding)
	a.take(&a.head, &source.Head)
	for l := range a.layers {
		for module := range model.Modules {
			a.take(&a.layers[l][module], &source.Layers[l][module])
		}
	}
	return a, nil
}

func (a *adapter) take(dst *pair, source *model.Pair) {
	if source.Rank() > 0 {
		*dst = newPair(source)
		a.bytes += dst.bytes()
	}
}

// Bytes implements backend.PreparedAdapter.
func (a *adapter) Bytes() int64 { return a.bytes }

// Activate implements backend.PreparedAdapter.
func (a *adapter) Activate(slot int) error {
	slots := a.owner.slots
	if slot < 1 || slot >= len(slots) {
		return fmt.Errorf("there is no adapter slot %d among %d", slot, len(slots)-1)
	}
	slots[slot] = a
	return nil
}

func (w *worker) adaptEmbedding(row, token int, p *pair) {
	if rank := p.down.Rows; rank > 0 {
		thin := w.thin[0].At(row, 0)
		p.pick(thin.Data, token)
		p.expand(w, w.residual.At(row, 0), thin, 1, rank, 0, w.shape.Hidden)
	}
}

// adaptHead adds to the logits of some rows of the input what their adapters do.
func (b *Backend) adaptHead(input vec.Grid, rows []row, logits vec.Grid) {
	b.terms.begin(input)
	for first, count := range runs(rows, sameAdapter) {
		if a := rows[first].adapter; a != nil {
			b.terms.addPair(term{pair: &a.head, rank: a.head.down.Rows, row: first, rows: count, thin: b.thin[0], out: logits, outputs: b.shape.Vocab})
		}
	}
	b.addPairs()
}
