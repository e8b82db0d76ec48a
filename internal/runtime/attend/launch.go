package attend

import (
	"cmp"
	"math"
	"math/bits"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/runtime/kernel"
)

// Prepare uploads a step's work lists. rows is the step's rows and any padding.
func (c *Cache) Prepare(step *batch.Step, rows int) error {
	for _, w := range c.works {
		if err := w.plan(step, rows); err != nil {
			return err
		}
		if err := w.upload(c.dev); err != nil {
			return err
		}
	}
	return nil
}

// Mixed reports whether the prepared step has a chunk of more than one token.
func (c *Cache) Mixed() bool { return c.works[0].mixed }

// Call is one layer's attention.
type Call struct {
	Layer int
	// QKV is f32 [row][query, key and value heads][channel] before RoPE, and Out is bf16 [row][head][channel].
	QKV, Out kernel.Ptr
	// Borrows says that QKV has queries alone, which read what Layer stored earlier in the step.
	Borrows bool
	// QueryGains and KeyGains, if set, are f32 [channel] for an RMS norm of each head. That of NormValues has none.
	QueryGains, KeyGains kernel.Ptr
	NormValues           bool
	Eps                  float32
}

// Attend is Launch for a layer with no norms, and a cache of its own.
func (c *Cache) Attend(layer int, qkv, out kernel.Ptr) error {
	return c.Launch(Call{Layer: layer, QKV: qkv, Out: out})
}

// Launch launches one layer's attention for the prepared step. The launches depend on the
// row count and on Mixed alone, so a graph of them serves every step that agrees in those.
func (c *Cache) Launch(call Call) error {
	for _, r := range c.runs[call.Layer] {
		if err := c.attendRun(r, &call); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cache) attendRun(r *run, call *Call) error {
	out := call.Out.Add(int64(2 * r.firstKVHead * r.group() * r.layer.HeadDim))
	if err := c.launchAppend(r, call, out); err != nil {
		return err
	}
	if c.Mixed() && !call.Borrows {
		if err := c.encode(r.stack, r.level, 1); err != nil {
			return err
		}
	}
	for tier := range r.tiers {
		if c.Mixed() {
			if err := c.launchPrefill(r, tier, out); err != nil {
				return err
			}
		}
		if r.selects && tier == len(r.tiers)-1 {
			if err := c.launchSelection(r); err != nil {
				return err
			}
		}
		if err := c.launchDecode(r, tier, out); err != nil {
			return err
		}
	}
	if r.schedule.decodeJoins && (!c.Mixed() || r.schedule.prefillFinishes) {
		return nil
	}
	return c.launchMerge(r, out)
}

func (r *run) outRowBytes() int32 { return int32(2 * r.layer.Heads * r.layer.HeadDim) }

func (c *Cache) launchAppend(r *run, call *Call, out kernel.Ptr) error {
	l, rows, vectors := r.layer, r.work.rows, r.appendRows.Constants["block_vectors"]
	head := func(head int) kernel.Ptr { return call.QKV.Add(int64(4 * head * l.HeadDim)) }
	var norms int32
	if call.QueryGains != 0 {
		norms |= 1
	}
	if call.NormValues {
		norms |= 2
	}
	sides := 2
	if call.Borrows {
		sides = 0
	}
	grid := kernel.Grid{X: intmath.CeilDiv(rows*r.heads(), vectors) + sides*intmath.CeilDiv(rows*r.kvHeads, vectors)}
	return r.appendRows.Launch(grid, generated.AppendArgs{
		SourceQueries:  head(r.firstKVHead * r.group()),
		SourceKeys:     head(l.Heads + r.firstKVHead),
		SourceValues:   head(l.Heads + l.KVHeads + r.firstKVHead),
		SourceRowBytes: int32(4 * (l.Heads + sides*l.KVHeads) * l.HeadDim),
		Axes:           r.frequencies.Add(4 * int64(len(l.RopeFrequencies))), RopePlaces: r.work.list(r.work.ropePlaces),
		RopeSpan: int32(len(l.RopeFrequencies)), RopeScale: cmp.Or(l.RopeScale, 1),
		QueryGains: call.QueryGains, KeyGains: call.KeyGains, Norms: norms, Eps: call.Eps,
		Places: r.work.list(r.work.places), Frequencies: r.frequencies, Maps: r.maps, Mapped: r.mapped(), Queries: c.queries,
		Exact: r.exact.level(r.level), ExactPageBytes: r.exact.pageBytes,
		Rows: int32(rows), KVHeads: int32(r.kvHeads), Group: int32(r.group()), Scale: l.ScoreScale * math.Log2E,
		Out: out, OutRowBytes: r.outRowBytes(),
	})
}

func (c *Cache) launchPrefill(r *run, tier int, out kernel.Ptr) error {
	t, tasks, g := &r.tiers[tier], r.schedule.passes[tier].tasks, r.work.geometry
	exactAge := 0
	if tier == exactReader {
		exactAge = g.Age(0)
	}
	var outRowBytes int32
	if r.schedule.prefillFinishes {
		outRowBytes = r.outRowBytes()
	}
	return t.prefill.Launch(kernel.Grid{X: tasks.count * r.kvHeads, Y: t.prefill.Constants["slices"]}, generated.PrefillArgs{
		Queries: c.queries, Partials: c.partials, Stats: c.stats,
		Exact: r.exact.level(r.level), ExactPageBytes: r.exact.pageBytes,
		Cold: t.cold.level(r.level), ColdPageBytes: t.cold.pageBytes,
		Tables: r.work.list(r.work.tables), Tasks: r.work.list(tasks), KVHeads: int32(r.kvHeads), Group: int32(r.group()),
		SinkPages: int32(g.SinkPages), ExactAge: int32(exactAge), ColdAge: int32(g.Age(tier)), ColdEndAge: int32(g.Age(tier + 1)),
		Window: int32(r.schedule.window), Softcap: r.layer.SoftCap * math.Log2E, RowSlots: int32(len(r.tiers)),
		Out: out, OutRowBytes: outRowBytes,
	})
}

func (c *Cache) launchDecode(r *run, tier int, out kernel.Ptr) error {
	t, p, levels := &r.tiers[tier], &r.schedule.passes[tier], 0
	if r.schedule.decodeJoins {
		levels = intmath.CeilDiv(bits.Len(uint(p.workers)), t.decode.Constants["join_shift"])
	}
	grid := kernel.Grid{X: intmath.CeilDiv(p.workers*r.workerWarps(t), t.decode.Threads/warpLanes)}
	decode := t.decode
	if min(r.work.rows, r.work.limits.Sequences) >= bulkSequences {
		decode = t.bulkDecode
	}
	cold, pickStep := t.cold, 0
	if r.selects && tier == len(r.tiers)-1 {
		cold, pickStep = *r.pool(r.summaries.tier), r.work.scoreStep()
	}
	return decode.Launch(grid, generated.DecodeArgs{
		Queries: c.queries, Partials: c.partials, Stats: c.stats,
		Exact: r.exact.level(r.level), ExactPageBytes: r.exact.pageBytes,
		Cold: cold.level(r.level), ColdPageBytes: cold.pageBytes, Picks: c.picks, PickStep: int32(pickStep),
		Tables: r.work.list(r.work.tables), Segments: r.work.list(p.segments), Shares: r.work.list(p.shares),
		Workers: int32(p.workers), KVHeads: int32(r.kvHeads), Group: int32(r.group()), Softcap: r.layer.SoftCap * math.Log2E,
		Arrivals: c.arrivals, JoinLevels: int32(levels), Out: out, OutRowBytes: r.outRowBytes(),
	})
}

func (c *Cache) launchMerge(r *run, out kernel.Ptr) error {
	rows, blockTeams := r.work.rows, r.merge.Constants["block_teams"]
	// Enough teams to read an even share of the workers' slots in one pass.
	teams := min(intmath.CeilDiv(r.schedule.allWorkers()/rows+2*len(r.tiers), r.merge.Constants["team_slots"]), blockTeams)
	shift := bits.Len(uint(teams - 1))
	grid := kernel.Grid{X: intmath.CeilDiv(rows*r.heads()<<shift, blockTeams)}
	return r.merge.Launch(grid, generated.MergeArgs{
		Partials: c.partials, Stats: c.stats, Slots: r.work.list(r.schedule.slots),
		Out: out, OutRowBytes: r.outRowBytes(),
		Rows: int32(rows), Heads: int32(r.heads()), TeamShift: int32(shift),
	})
}
