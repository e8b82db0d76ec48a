package attention

import (
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	// residentChannels is the largest head dim whose queries stay in registers.
	residentChannels = 128
	// stepTiles is how many tiles of a stage have their scores in registers at once.
	stepTiles = 2
)

// prefiller builds flash attention for any chip and shape. Its warps take turns at
// expanding a stage and at using it.
type prefiller struct {
	*online
	stage *stage
	// rows are the addresses of the lane's first words of its queries.
	rows     [2]tile.Val
	resident []tile.A // by 16 channels
	// firstChannel is where the block's slice of the output starts.
	firstChannel tile.Val
}

func buildPrefill(a *plan.Attention) (*ir.Kernel, error) {
	k := ir.Kernel{Name: a.Prefill, Threads: plan.PrefillUnits * ir.WarpLanes, Constants: map[string]int{"slices": a.Launch.Slices}}
	return buildTasks(a, k, func(b *tile.Builder, _, cold *pool) { stageExpansion(b, cold, k.Threads) }, func(t *task) {
		p := newPrefiller(t)
		p.stage.each(func(first tile.Val) {
			t.b.For("step", 0, t.length().Sub(first).Min(p.stage.tiles), stepTiles, func(step tile.Val) {
				p.accumulate(step, p.weigh(p.score(step), first.Add(step)))
			})
		})
		t.b.Note("Leave the partial results.")
		p.eachRow(func(position tile.Val, row partial) { p.leave(position, row, p.firstChannel) })
	})
}

func newPrefiller(t *task) *prefiller {
	b, width := t.b, t.Launch.SliceChannels
	p := &prefiller{online: newOnline(t, width), stage: newStage(t), firstChannel: b.Int(0)}
	for r := range p.rows {
		p.rows[r] = t.query(r).At(b.InGroup(), 4)
	}
	for channel := 0; channel < p.HeadDim && p.HeadDim <= residentChannels; channel += kernel.BlockChannels {
		p.resident = append(p.resident, p.queryOperand(channel))
	}
	if p.Launch.Slices > 1 {
		// The last slice may overlap the one before, which writes the same numbers.
		p.firstChannel = b.BlockY().Mul(width).Min(p.HeadDim - width).Named("first_channel")
	}
	return p
}

// queryOperand returns 16 channels of the warp's rows.
func (p *prefiller) queryOperand(channel int) tile.A {
	if block := channel / kernel.BlockChannels; block < len(p.resident) {
		return p.resident[block]
	}
	operand := tile.A{Type: p.exact.keys.half()}
	for w := range operand.Words {
		operand.Words[w] = p.rows[w%2].Load(2*channel+w/2*16, 1)[0]
	}
	return operand
}

func (p *prefiller) score(step tile.Val) []tile.Accumulator {
	p.b.Note("Scores: queries times keys.")
	scores := p.b.Accumulators("s", 2*stepTiles)
	for channel := 0; channel < p.HeadDim; channel += kernel.BlockChannels {
		query := p.queryOperand(channel)
		for i := 0; i < len(scores); i += 2 {
			for j, operand := range p.stage.keyOperands(step, kernel.Cell{Token: 8 * i, Channel: channel}) {
				scores[i+j].AddProduct(query, operand)
			}
		}
	}
	return scores
}

func (p *prefiller) accumulate(step tile.Val, weights []tile.A) {
	p.b.Note("Outputs: weights times values.")
	for i, left := range weights {
		for n := 0; n < len(p.output); n += 2 {
			for j, operand := range p.stage.valueOperands(step, p.firstChannel, kernel.Cell{Token: kernel.TileTokens * i, Channel: 8 * n}) {
				p.output[n+j].AddProduct(left, operand)
			}
		}
	}
}
