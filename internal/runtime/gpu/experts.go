package gpu

import (
	"encoding/binary"
	"slices"

	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/experts"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// routed is a layer's experts. Its router keeps 16 bits.
type routed struct {
	experts.Weights
	router dense.Matrix
	apart  *expertNorms
}

type expertNorms struct{ router, input, output, ownOutput dense.Gains }

// expertBuffers is the memory that layers with experts work in.
type expertBuffers struct {
	// logits and sums are f32. picks keeps every layer's choices.
	logits, sums, picks, workspace kernel.Ptr
}

// loadExperts takes the range of experts to hold from the matrices that the weights have.
func (b *Backend) loadExperts(lib *kernel.Library, source *model.Weights) (err error) {
	first := slices.IndexFunc(source.Layers, func(l model.Layer) bool { return l.Experts != nil })
	if first < 0 {
		return nil
	}
	s := b.shape
	config := experts.Config{Routing: s.Routing, Hidden: s.Hidden, Bits: b.kernels.layerBits, GELU: s.Activation == model.GELU, MaxRows: b.limits.Rows}
	config.First, config.Held = source.Layers[first].Experts.Held()
	if source.Layers[first].Experts.Gate[config.First].DType.Scaled() {
		config.Bits, config.Scheme, config.Static = 8, s.Quantization.Scheme, s.Quantization.Static
	}
	b.kernels.experts, err = experts.Load(b.dev, lib, config)
	return err
}

// layerPicksBytes is the room for one layer's choices.
func (b *Backend) layerPicksBytes() int64 { return 4 * int64(b.limits.Rows*b.shape.Routing.Chosen) }

func (b *Backend) expertBufferSizes() []bufferSize {
	if b.kernels.experts == nil {
		return nil
	}
	m, rows := &b.buffers.experts, int64(b.limits.Rows)
	return []bufferSize{
		{&m.logits, 4 * rows * int64(dense.Padded(b.shape.Routing.Count))},
		{&m.sums, 4 * rows * int64(b.shape.Hidden)},
		{&m.picks, int64(b.shape.Layers) * b.layerPicksBytes()},
		{&m.workspace, b.kernels.experts.WorkspaceBytes()},
	}
}

func (b *Backend) clearExpertBuffers() error {
	if b.kernels.experts == nil {
		return nil
	}
	return b.dev.Fill(b.buffers.experts.workspace, b.kernels.experts.WorkspaceBytes(), 0)
}

func (p *placer) experts(e *model.Experts) *routed {
	if e == nil {
		return nil
	}
	placed := &routed{router: p.matrix(dense.Stack(e.Router), dense.Wide)}
	placed.Bias, placed.Scales = p.gains(e.Bias).Data, p.gains(e.Scales).Data
	placed.GateUp = p.heldMatrices(func(i int) dense.Source { return dense.Interleave(p.read(e.Gate[i]), p.read(e.Up[i])) })
	placed.Down = p.heldMatrices(func(i int) dense.Source { return dense.Stack(p.read(e.Down[i])) })
	if p.kernels.experts.Static {
		placed.GateUpInputs, placed.DownInputs = p.inputScales(e.Gate, e.Up), p.inputScales(e.Down)
	}
	if n := e.Apart; n != nil {
		placed.apart = &expertNorms{p.gains(n.Router), p.gains(n.Input), p.gains(n.Output), p.gains(n.OwnOutput)}
	}
	return placed
}

// inputScales uploads for each expert the largest static scale of some matrices that share an input.
func (p *placer) inputScales(lists ...[]model.Matrix) kernel.Ptr {
	scales := make([]float32, len(lists[0]))
	for _, list := range lists {
		for expert, m := range list {
			if m.Scales != nil {
				scales[expert] = max(scales[expert], m.Scales.Input)
			}
		}
	}
	return p.gains(floats(scales)).Data
}

// heldMatrices lays a matrix of each held expert end to end, and returns the first.
func (p *placer) heldMatrices(of func(expert int) dense.Source) dense.Matrix {
	k := p.kernels.experts
	first := of(k.First).At(0, k.Bits)
	first.Data = p.take(int64(k.Held) * first.Bytes())
	if p.uploads() {
		sources := make([]dense.Source, k.Held)
		for i := range sources {
			sources[i] = of(k.First + i)
		}
		p.err = p.uploader.Matrices(first, sources)
	}
	return first
}

// mixture is mlp for a layer with experts. Its own MLP goes first, so that the experts' sum can end the layer.
func (p *pass) mixture(index int, end ending) {
	l, m := &p.weights.layers[index], &p.buffers
	fused := end.plain() && l.experts.apart == nil && p.collective == nil
	own, sum := dense.Product{Out: m.update, X: m.gated}, experts.Mixture{Out: m.update}
	if fused {
		own.Out, own.Epilogue, sum = m.residual, dense.Add, experts.Mixture{Out: m.residual, Add: true, Next: end.next}
	}
	if p.shape.Block(index).Intermediate > 0 {
		p.gateUp(l)
		p.matmul(&l.down, own)
		sum.Add = true
	}
	if l.experts.apart != nil {
		p.expertsApart(index, sum.Add)
	} else {
		sum.Squares = m.squares
		p.wideMatmul(dense.Product{Out: m.experts.logits, X: m.normed, Squares: m.squares, Eps: p.shape.NormEps, Weights: l.experts.router})
		p.runExperts(index, sum)
		p.allReduce(m.update, p.shape.Hidden)
	}
	if !fused {
		p.join(end)
	}
}

// expertsApart leaves the normed sum of the experts in update. If own is set, that has the result of the layer's own MLP, which it norms and adds.
func (p *pass) expertsApart(index int, own bool) {
	e, m := p.weights.layers[index].experts, &p.buffers
	normResidual := func(gains dense.Gains) {
		if p.err == nil {
			p.err = p.kernels.head.Norm(m.normed, m.residual, gains, p.shape.NormEps, 0, p.rows)
		}
	}
	normResult := func(result kernel.Ptr, gains dense.Gains, add bool) {
		p.allReduce(result, p.shape.Hidden)
		p.mix(dense.Mix{Out: m.update, X: result, Width: p.shape.Hidden, Add: add, Eps: p.shape.NormEps, Gains: gains.Data})
	}
	if own {
		normResult(m.update, e.apart.ownOutput, false)
	}
	normResidual(e.apart.router)
	p.wideMatmul(dense.Product{Out: m.experts.logits, X: m.normed, Weights: e.router})
	normResidual(e.apart.input)
	p.runExperts(index, experts.Mixture{Out: m.experts.sums})
	normResult(m.experts.sums, e.apart.output, own)
}

// runExperts takes the rows from normed, and the router's results from their buffer.
func (p *pass) runExperts(index int, sum experts.Mixture) {
	m := &p.buffers
	sum.Weights, sum.Rows, sum.Live = p.weights.layers[index].experts.Weights, p.rows, m.inputs.Add(p.in.live)
	sum.X, sum.Eps, sum.Logits = m.normed, p.shape.NormEps, m.experts.logits
	sum.Picks, sum.Workspace = m.experts.picks.Add(int64(index)*p.layerPicksBytes()), m.experts.workspace
	if p.err == nil {
		p.err = p.kernels.experts.Run(&sum)
	}
}

// DistinctExperts returns how many different experts the last submitted step routed to, summed over its layers.
func (b *Backend) DistinctExperts() (total int, err error) {
	picks := make([]byte, 4*b.last.rows*b.shape.Routing.Chosen)
	for i := range b.weights.layers {
		if b.weights.layers[i].experts == nil {
			continue
		}
		if err := b.dev.Read(picks, b.buffers.experts.picks.Add(int64(i)*b.layerPicksBytes())); err != nil {
			return 0, err
		}
		seen := map[uint32]bool{}
		for pick := range slices.Chunk(picks, 4) {
			seen[binary.LittleEndian.Uint32(pick)] = true
		}
		total += len(seen)
	}
	return total, nil
}
