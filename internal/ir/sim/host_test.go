package sim

import (
	"bytes"
	"errors"
	"testing"

	"github.com/kerf/kerf/runtime/kernel"
)

func TestHostMemoryKeepsRowsAndTheirHoles(t *testing.T) {
	const width = chunkBytes/2 + 8
	d := New(nil, Options{})
	host, from, to := must(d.NewHostMemory(2*width+4)), must(d.Alloc(4*width)), must(d.Alloc(3*width))
	rows := func(first kernel.Ptr, step int64) kernel.Rows {
		return kernel.Rows{First: first, Bytes: width, Count: 2, Step: step}
	}
	must(0, errors.Join(d.Fill(from, width, 1), d.Fill(from.Add(3*width), width-1, 2), d.Fill(to, 3*width, 7),
		host.Save(4, rows(from, 3)), host.Load(rows(to, 2), 4)))
	got := make([]byte, 3*width)
	must(0, d.Read(got[:3*width-1], to))
	for row, value := range []byte{1, 7, 2} {
		if count := bytes.Count(got[row*width:][:width-1], []byte{value}); count != width-1 {
			t.Errorf("row %d has %d bytes of %d", row, count, value)
		}
	}
	if d.Read(got, to) == nil || host.Save(5, rows(from, 3)) == nil || host.Load(rows(to, 3), 0) == nil {
		t.Error("a byte that was never written could be read, or a copy left its memory")
	}
}
