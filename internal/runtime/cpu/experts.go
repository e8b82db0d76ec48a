package cpu

import (
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

// mixture is the work of a layer's experts. Rows are gathered by expert, so that each
// expert's weights are read once.
type mixture struct {
	// These have a row for each token.
	scores, sums vec.Grid
	// These have a row for each place. The experts' results overwrite their inputs in gathered.
	gathered, gates, ups vec.Grid
	fixed                []vec.Fixed
	rounded              roundedInputs
	// picks is by token.
	picks []pick
	// crews has the experts that any row picked, and crewOf each expert's index there.
	crews          []crew
	crewOf, counts []int
	// bands is the number of tasks for each crew in the current job.
	bands int
}

// crew is the consecutive places of one expert.
type crew struct {
	expert, first, count int
	projection
}

func newMixture(s *model.Shape, rows int, packed bool) mixture {
	r := &s.Routing
	if r.Count == 0 {
		return mixture{}
	}
	places := rows * r.Chosen
	m := mixture{
		scores: vec.NewGrid(rows, r.Count), sums: vec.NewGrid(rows, s.Hidden),
		gathered: vec.NewGrid(places, s.Hidden), gates: vec.NewGrid(places, r.Intermediate), ups: vec.NewGrid(places, r.Intermediate),
		picks: make([]pick, places), crews: make([]crew, 0, r.Count), crewOf: make([]int, r.Count), counts: make([]int, r.Count),
	}
	m.rounded = newRoundedInputs(s, places, max(s.Hidden, r.Intermediate))
	if packed {
		m.fixed = make([]vec.Fixed, places*vec.Groups(max(s.Hidden, r.Intermediate)))
	}
	return m
}

// addExperts adds the weighted results of each row's experts to update.
func (b *Backend) addExperts(e *model.Experts) {
	m, rows, hidden := &b.mixture, len(b.plan.rows), b.shape.Hidden
	if e.Apart != nil {
		b.norm(b.normed, b.residual, hidden, &e.Apart.Router)
	}
	b.project(b.normed, rows, product{e.Router, m.scores})
	m.picks = m.picks[:rows*b.shape.Routing.Chosen]
	b.eachRow((*worker).routeRow)
	if e.Apart != nil {
		b.norm(b.normed, b.residual, hidden, &e.Apart.Input)
	}
	m.formCrews(e)
	b.eachRow((*worker).gatherRow)
	if len(m.crews) > 0 {
		b.runExperts(e)
	}
	b.eachRow((*worker).sumRow)
	if e.Apart != nil {
		b.allReduce(m.sums)
		b.allReduce(b.update)
		b.normInPlace(m.sums, hidden, &e.Apart.Output)
		b.normInPlace(b.update, hidden, &e.Apart.OwnOutput)
	}
	b.eachRow(func(w *worker, row int) { add(w.update.At(row, 0).Data, w.mixture.sums.Row(row, w.shape.Hidden)) })
}

// elsewhere is the place of a pick whose expert another shard has.
const elsewhere = -1

// formCrews gives each pick its place.
func (m *mixture) formCrews(e *model.Experts) {
	m.crews = m.crews[:0]
	clear(m.counts)
	for _, p := range m.picks {
		m.counts[p.expert]++
	}
	first := 0
	for expert, count := range m.counts {
		if count > 0 && e.Holds(expert) {
			m.crewOf[expert], m.crews = len(m.crews), append(m.crews, crew{expert: expert, first: first})
			first += count
		}
	}
	for i := range m.picks {
		if !e.Holds(m.picks[i].expert) {
			m.picks[i].place = elsewhere
			continue
		}
		c := &m.crews[m.crewOf[m.picks[i].expert]]
		m.picks[i].place = c.first + c.count
		c.count++
	}
}

func (b *Backend) picksOf(row int) []pick {
	chosen := b.shape.Routing.Chosen
	return b.mixture.picks[row*chosen:][:chosen]
}

func (w *worker) gatherRow(row int) {
	for _, p := range w.picksOf(row) {
		if p.place != elsewhere {
			copy(w.mixture.gathered.Row(p.place, w.shape.Hidden), w.normed.Row(row, w.shape.Hidden))
		}
	}
}

// runExperts replaces each gathered row with its expert's result.
func (b *Backend) runExperts(e *model.Experts) {
	m := &b.mixture
	threads := intmath.CeilDiv(b.threads, len(m.crews))
	for i := range m.crews {
		c := &m.crews[i]
		c.prepare(threads, m.gathered.At(c.first, 0), c.count, product{e.Gate[c.expert], m.gates.At(c.first, 0)}, product{e.Up[c.expert], m.ups.At(c.first, 0)})
	}
	b.runCrews(func(w *worker, task int) {
		m := &w.mixture
		w.multiplyGated(&m.crews[task/m.bands].projection, task%m.bands)
	})
	for i := range m.crews {
		c := &m.crews[i]
		c.prepare(threads, m.gates.At(c.first, 0), c.count, product{e.Down[c.expert], m.gathered.At(c.first, 0)})
	}
	b.runCrews(func(w *worker, task int) {
		m := &w.mixture
		c := &m.crews[task/m.bands]
		c.multiply(w, &c.products[0], task%m.bands)
	})
}

// runCrews cuts the prepared projections, whose matrices have one size and kind, into the same bands.
func (b *Backend) runCrews(task func(*worker, int)) {
	m := &b.mixture
	weights, band := &m.crews[0].products[0].weights, m.crews[0].band
	for i := range m.crews {
		m.crews[i].band = band
	}
	if weights.DType.Packed() {
		for i := range m.crews {
			m.crews[i].fixed = m.fixed[m.crews[i].first*vec.Groups(weights.Cols):]
		}
		b.pool.run(len(m.picks), (*worker).fixPick)
	}
	if weights.DType.RoundsInputs() {
		for i := range m.crews {
			m.crews[i].rounded = m.rounded.from(m.crews[i].first)
		}
		b.pool.run(len(m.picks), (*worker).fixPick)
	}
	m.bands = intmath.CeilDiv(weights.Rows, band)
	b.pool.run(len(m.crews)*m.bands, task)
}

func (w *worker) fixPick(index int) {
	p := w.mixture.picks[index]
	if p.place == elsewhere {
		return
	}
	c := &w.mixture.crews[w.mixture.crewOf[p.expert]]
	c.fix(w.ops, p.place-c.first)
}

// sumRow adds a row's results in the order of its picks, which no other row affects.
func (w *worker) sumRow(row int) {
	sum := w.mixture.sums.Row(row, w.shape.Hidden)
	clear(sum)
	for _, p := range w.picksOf(row) {
		if p.place == elsewhere {
			continue
		}
		for i, v := range w.mixture.gathered.Row(p.place, len(sum)) {
			sum[i] += p.weight * v
		}
	}
}
