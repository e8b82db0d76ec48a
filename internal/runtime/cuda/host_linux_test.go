//go:build amd64 || arm64

package cuda

import (
	"bytes"
	"errors"
	"testing"

	"github.com/kerf/kerf/runtime/kernel"
)

// roundTrip saves rows, overwrites them and loads them one row further on, waiting only at the end.
func roundTrip(t *testing.T, d *Device) {
	t.Helper()
	const width, count, offset = 4096, 2, 512
	host := must(d.NewHostMemory(offset + width*count))
	// The second distance is past the greatest pitch.
	for _, step := range []int64{3, maxPitch/width + 2} {
		rows := kernel.Rows{First: must(d.Alloc((step + 2) * width)), Bytes: width, Count: count, Step: step}
		moved := rows
		moved.First = rows.First.Add(width)
		fill := func(value byte) error {
			return errors.Join(d.Fill(rows.First, 2*width, value), d.Fill(rows.First.Add(step*width), 2*width, value+1))
		}
		must(0, errors.Join(fill(byte(step)), host.Save(offset, rows), fill(9), host.Load(moved, offset)))
		for row := range byte(count) {
			got := make([]byte, 2*width)
			must(0, d.Read(got, rows.First.Add(int64(row)*step*width)))
			if !bytes.Equal(got, append(bytes.Repeat([]byte{9 + row}, width), bytes.Repeat([]byte{byte(step) + row}, width)...)) {
				t.Errorf("with a step of %d, row %d came back wrong", step, row)
			}
		}
		if allocations := testing.AllocsPerRun(1, func() { must(0, host.Save(0, rows)) }); allocations != 0 {
			t.Errorf("a copy allocates %g times", allocations)
		}
		requireError(t, host.Save(offset+1, rows), "do not fit")
		requireError(t, host.Load(rows, -1), "do not fit")
		must(0, d.Free(rows.First))
	}
}

func TestHostMemoryKeepsRows(t *testing.T) { roundTrip(t, openMock(t)) }

func openGPU(tb testing.TB) *Device {
	tb.Helper()
	d, err := Open(0)
	if errors.Is(err, ErrNoGPU) {
		tb.Skip(err)
	}
	must(0, err)
	tb.Cleanup(func() { must(0, d.Close()) })
	return d
}

func TestHostMemoryKeepsRowsOnAGPU(t *testing.T) { roundTrip(t, openGPU(t)) }

// BenchmarkHostMemory spills and restores pages of 32 layers, in a pool of 1 GiB and in one past the greatest pitch.
func BenchmarkHostMemory(b *testing.B) {
	const width, layers, pages = 16896, 32, 256
	d := openGPU(b)
	host := must(d.NewHostMemory(width * layers * pages))
	for name, step := range map[string]int64{"near": 2048, "far": maxPitch/width + 1} {
		b.Run(name, func(b *testing.B) {
			if width*layers*step > d.Info().FreeBytes {
				b.Skip("too little memory")
			}
			pool := must(d.Alloc(width * layers * step))
			b.SetBytes(2 * width * layers * pages)
			for b.Loop() {
				for page := range int64(pages) {
					rows := kernel.Rows{First: pool.Add(page * width), Bytes: width, Count: layers, Step: step}
					must(0, errors.Join(host.Save(page*width*layers, rows), host.Load(rows, page*width*layers)))
				}
				must(0, d.Read(nil, 0))
			}
			must(0, d.Free(pool))
		})
	}
}
