package sim

import (
	"encoding/binary"
	"testing"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// body builds a kernel that reads src and writes dst.
type body func(b *tile.Builder, src, dst tile.Val)

func must[T any](x T, err error) T {
	if err != nil {
		panic(err)
	}
	return x
}

func buildKernel(threads int, fill body) *ir.Kernel {
	return must(tile.Build(ir.Kernel{Name: "probe", Threads: threads}, func(b *tile.Builder) {
		fill(b, b.Param("src", ir.Ptr, ""), b.Param("dst", ir.Ptr, ""))
	}))
}

func upload(d *Device, words []uint32) kernel.Ptr {
	p := must(d.Alloc(int64(4 * len(words))))
	must(0, d.Write(p, must(binary.Append(nil, binary.LittleEndian, words))))
	return p
}

func download(d *Device, p kernel.Ptr, n int) []uint32 {
	data, words := make([]byte, 4*n), make([]uint32, n)
	must(0, d.Read(data, p))
	must(binary.Decode(data, binary.LittleEndian, words))
	return words
}

// attempt runs blocks of a kernel, with outputs words of uninitialised memory at dst.
func attempt(threads, blocks int, input []uint32, outputs int, fill body) (*Device, kernel.Ptr, error) {
	d := New([]*ir.Kernel{buildKernel(threads, fill)}, Options{})
	src, dst := upload(d, input), must(d.Alloc(int64(4*outputs)))
	return d, dst, must(d.Function("probe")).Launch(kernel.Grid{X: blocks}, []uint64{uint64(src), uint64(dst)})
}

func execute(t *testing.T, threads int, input []uint32, outputs int, fill body) []uint32 {
	t.Helper()
	d, dst, err := attempt(threads, 1, input, outputs, fill)
	if err != nil {
		t.Fatal(err)
	}
	return download(d, dst, outputs)
}

func sequence(n int, f func(i int) int) []uint32 {
	words := make([]uint32, n)
	for i := range words {
		words[i] = uint32(f(i))
	}
	return words
}

func counting(n int) []uint32 { return sequence(n, func(i int) int { return i }) }
