//go:build amd64 || arm64

package cuda

import (
	"bytes"
	"errors"
	"testing"

	"github.com/kerf/kerf/internal/runtime/dynlib"
)

// A run of steps, each queued before the last is read, passes through every part of the staging memory.
func TestAReaderWaitsForNoLaterWork(t *testing.T) {
	library := buildMock(t)
	d, queued := must(open(library, 0)), must(must(dynlib.Open(library)).Find("mockQueued"))
	defer func() { must(0, d.Close()) }()
	data := make([]byte, stagingBytes/3)
	p, readers := must(d.Alloc(int64(len(data)))), [2]*reader{must(d.NewReader(2)).(*reader), must(d.NewReader(2)).(*reader)}
	var step byte
	submit := func() {
		step++
		data[0], data[1] = step, ^step
		must(0, errors.Join(d.Write(p, data), readers[step%2].Start(p, 2)))
	}
	submit()
	allocations := testing.AllocsPerRun(1, func() {
		for range 4 * stagingParts {
			submit()
			before := step - 1
			if got := must(readers[before%2].Wait()); !bytes.Equal(got, []byte{before, ^before}) || callC(queued, nil) != 2 {
				t.Fatalf("step %d read %v, with %d jobs still queued", before, got, callC(queued, nil))
			}
		}
	})
	if allocations != 0 {
		t.Errorf("%g allocations", allocations)
	}
	requireError(t, readers[0].Start(p, 3), "a reader of 2 bytes cannot read 3")
	must(0, readers[0].Start(0, 0))
	if got := must(readers[0].Wait()); len(got) != 0 || callC(queued, nil) != 0 {
		t.Errorf("an empty read gave %v, and left earlier work undone", got)
	}
}
