package check

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// row is one token of a step, in one layer.
type row struct {
	sequence        *sequence
	layer, position int
	// decodes is set when the token is alone in its chunk.
	decodes    bool
	chunk      batch.Chunk
	chunkIndex int
	// picked is by KV head: which of the old pages the row reads, if not all.
	picked [][]int
	qkv    []float32
	// queries and outputs are by head, as the device wrote them.
	queries, outputs [][]float64
}

// input returns a row's vector of that index among its queries, keys and values.
func (t *trial) input(r *row, index int) []float32 {
	return r.qkv[index*t.shape.HeadDim:][:t.shape.HeadDim]
}

// runStep adds counts[i] tokens to sequence i, and checks all that is written.
func (t *trial) runStep(counts []int) error {
	step, layout := t.plan(counts)
	t.giveRopePlaces(step)
	if err := t.cache.Prepare(step, len(layout)+t.padding); err != nil {
		return err
	}
	var all []row
	for layer := range t.layers {
		rows := slices.Clone(layout)
		if err := t.runLayer(layer, rows); err != nil {
			return err
		}
		all = append(all, rows...)
	}
	if err := t.cache.Finish(); err != nil {
		return err
	}
	if err := t.checkPages(all); err != nil {
		return err
	}
	t.checkOutputs(all)
	return nil
}

// plan makes the step. Its tables leave out every page that the runtime would not hold.
func (t *trial) plan(counts []int) (*batch.Step, []row) {
	var step batch.Step
	var rows []row
	for i, count := range counts {
		if count == 0 {
			continue
		}
		s := &t.sequences[i]
		start, end := s.length, s.length+count
		var tables [maxPools][]int32
		for pool := range t.pools() {
			tables[pool] = slices.Clone(s.tables[pool][:t.pagesFor(end)])
			for number := range tables[pool] {
				if !t.holds(pool, number, start, end) {
					tables[pool][number] = pages.None
				}
			}
		}
		step.Chunks = append(step.Chunks, batch.Chunk{
			Tokens: make([]int32, count), Start: start, Exact: tables[exactPool], Cold: [pages.MaxTiers][]int32(tables[1:]),
		})
		index := len(step.Chunks) - 1
		t.choose(&step.Chunks[index])
		for ; s.length < end; s.length++ {
			rows = append(rows, row{sequence: s, position: s.length, decodes: count == 1, chunk: step.Chunks[index], chunkIndex: index})
		}
	}
	return &step, rows
}

// runLayer draws the rows' inputs and runs one layer. The inputs of padding
// rows are poison, and so are all outputs beforehand.
func (t *trial) runLayer(layer int, rows []row) error {
	padded, heads := len(rows)+t.padding, t.shape.Heads
	var qkv []float32
	for i := range rows {
		r := &rows[i]
		r.layer = layer
		for kind, count := range [...]int{queryKind: heads, keyKind: t.kvHeads, valueKind: t.kvHeads} {
			for range count {
				r.qkv = append(r.qkv, t.draw(kind, r.position)...)
			}
		}
		qkv = append(qkv, r.qkv...)
	}
	data, err := binary.Append(nil, binary.LittleEndian, qkv)
	err = errors.Join(err, t.dev.Fill(t.qkv, t.qkvBytes(padded), poison), t.dev.Write(t.qkv, data),
		t.dev.Fill(t.out, t.outBytes(padded), poison), t.dev.Fill(t.cache.Queries(), t.outBytes(padded), poison))
	if err != nil {
		return err
	}
	if err := t.attend(graphKey{layer, padded, t.cache.Mixed()}); err != nil {
		return err
	}
	queries, err := t.readHeads(t.cache.Queries(), t.formats[keySide].ExactCode(), len(rows))
	if err != nil {
		return err
	}
	outputs, err := t.readHeads(t.out, kernel.BF16, padded)
	if err != nil {
		return err
	}
	for i := range rows {
		rows[i].queries, rows[i].outputs = queries[i*heads:][:heads], outputs[i*heads:][:heads]
	}
	if magnitude(slices.Concat(outputs[len(rows)*heads:]...)) != 0 {
		t.book.fail(t.entry.Append, t.describe("a padding row is not zero"))
	}
	return t.checkChoices(rows)
}

func (t *trial) attend(key graphKey) error {
	call, err := t.call(key.layer)
	if err != nil {
		return err
	}
	launch := func() error { return t.cache.Launch(call) }
	if !t.replay {
		return launch()
	}
	if t.graphs[key] == nil {
		g, err := t.dev.Capture(launch)
		if err != nil {
			return err
		}
		t.graphs[key] = g
	}
	return t.graphs[key].Launch()
}

// readHeads returns the vectors of an array of 16-bit floats, [row][head][channel].
func (t *trial) readHeads(from kernel.Ptr, code kernel.Code, rows int) ([][]float64, error) {
	data := make([]byte, t.outBytes(rows))
	if err := t.dev.Read(data, from); err != nil {
		return nil, err
	}
	values := make([]float64, len(data)/2)
	for i := range values {
		values[i] = float64(fromHalf(code, binary.LittleEndian.Uint16(data[2*i:])))
	}
	return slices.Collect(slices.Chunk(values, t.shape.HeadDim)), nil
}

// checkPages checks the tokens that were appended and the pages that they filled.
func (t *trial) checkPages(rows []row) error {
	now := make([]byte, t.entry.Exact.Bytes)
	for kvHead := range t.kvHeads {
		var exact *page
		for i := range rows {
			r := &rows[i]
			number := r.position / t.entry.PageTokens
			if p := t.page(exactPool, r.layer, r.sequence.tables[exactPool][number], kvHead); p != exact {
				exact = p
				if err := t.dev.Read(now, exact.address); err != nil {
					return err
				}
			}
			t.checkAppended(r, kvHead, exact, now)
			if err := t.checkFilled(r, kvHead, exact); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkFilled checks the pages that enter a tier after a row's token, and takes them into the mirror.
func (t *trial) checkFilled(r *row, kvHead int, exact *page) error {
	if t.picks > 0 && t.tiers == 0 && (r.position+1)%t.entry.PageTokens == 0 {
		return t.checkSummary(r, r.position/t.entry.PageTokens, kvHead, exact.data)
	}
	for tier := range t.tiers {
		number, end := t.geometry.Filled(tier, r.position, 1)
		if number == end {
			continue
		}
		cold := t.page(tier+1, r.layer, r.sequence.tables[tier+1][number], kvHead)
		if err := t.dev.Read(cold.data, cold.address); err != nil {
			return err
		}
		source := exact.data
		if tier > 0 {
			source = t.checkRestored(t.page(tier, r.layer, r.sequence.tables[tier][number], kvHead))
		}
		if source == nil {
			continue
		}
		if t.checkEncoded(source, cold); t.picks > 0 && tier == t.tiers-1 {
			return t.checkSummary(r, number, kvHead, source)
		}
	}
	return nil
}
