package check

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/kerf/kerf/runtime/kernel"
)

// keepRestored copies the pages that a launch of restore wrote. They are scratch,
// which the next launch may reuse, so only its arguments say where they are.
func (t *trial) keepRestored(grid kernel.Grid, args []uint64) error {
	named := t.arguments(t.entry.Restore, args)
	const jobBytes = 8
	jobs := make([]byte, jobBytes*named["job_count"])
	errs := []error{t.dev.Read(jobs, kernel.Ptr(named["jobs"]))}
	for job := range slices.Chunk(jobs, jobBytes) {
		if int32(binary.LittleEndian.Uint32(job)) < 0 {
			continue
		}
		for i := range int64(max(grid.Z, 1)) * named["kv_heads"] {
			layer, kvHead := i/named["kv_heads"], i%named["kv_heads"]
			address := func(pool string, index []byte) kernel.Ptr {
				place := int64(binary.LittleEndian.Uint32(index))*named["kv_heads"] + kvHead
				return kernel.Ptr(named[pool] + layer*named[pool+"_layer_bytes"] + place*named[pool+"_page_bytes"])
			}
			data := make([]byte, t.exact.bytes)
			// The padding of a scratch page may never have been written.
			errs = append(errs, t.dev.Read(data[:t.exact.tileBytes*t.exact.tokens/kernel.TileTokens], address("exact", job)))
			t.restored[address("cold", job[4:])] = data
		}
	}
	return errors.Join(errs...)
}

// checkRestored compares a cold page with the exact page that restore made of it,
// and returns that, or nil.
func (t *trial) checkRestored(cold *page) []byte {
	exact := t.restored[cold.address]
	if exact == nil {
		t.book.fail(t.entry.Restore, t.describe("%s was not restored", cold.name))
		return nil
	}
	delete(t.restored, cold.address)
	for side, layout := range cold.layout.sides {
		from, got := layout.reader(cold.data), t.exact.sides[side].reader(exact).vectors()
		for token, y := range from.vectors() {
			if !finite(magnitude(y)) {
				continue // encode has failed
			}
			want, sumErrors := multiple(1, y), []float64(nil)
			if len(from.rows) > 0 {
				want, sumErrors = rebuilt(y, from.rows)
			}
			e := afterRounding(layout.format.ExactCode(), want)
			e.slack += magnitude(sumErrors)
			t.book.add(e.judge(t.entry.Restore, multiple(1, got[token]), func() string {
				return t.describe("%s %d of %s", sideNames[side], token, cold.name)
			}))
		}
	}
	return exact
}
