package cpu

import (
	"cmp"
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
	s := b.shape
	if len(source.Layers) != s.Layers {
		return nil, fmt.Errorf("the adapter has %d layers, and the model %d", len(source.Layers), s.Layers)
	}
	a := &adapter{owner: b, layers: make([][model.Modules]pair, s.Layers)}
	err := cmp.Or(a.take(&a.embedding, &source.Embedding, s.Vocab, s.Hidden), a.take(&a.head, &source.Head, s.Hidden, s.Vocab))
	for l := range a.layers {
		for module, m := range b.weights.Layers[l].Matrices() {
			err = cmp.Or(err, a.take(&a.layers[l][module], &source.Layers[l][module], m.Cols, m.Rows))
		}
	}
	if err != nil {
		return nil, err
	}
	return a, nil
}

func (a *adapter) take(dst *pair, source *model.Pair, inputs, outputs int) error {
	switch rank := source.Rank(); {
	case rank == 0:
		return nil
	case rank > a.owner.slotRank:
		return fmt.Errorf("the adapter has rank %d, and the slots hold up to %d", rank, a.owner.slotRank)
	case !holdsFloats(source.Down, rank, inputs) || !holdsFloats(source.Up, outputs, rank):
		return fmt.Errorf("the adapter's pair for a %d×%d matrix has other sizes", outputs, inputs)
	}
	*dst = newPair(source)
	a.bytes += dst.bytes()
	return nil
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
