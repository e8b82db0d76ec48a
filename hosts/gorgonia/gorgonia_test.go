//go:build gorgonia

package gorgonia_test

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/hosts/gorgonia"
	"github.com/kerf/kerf/runtime/kernel"
	"github.com/kerf/kerf/runtime/paged"
)

const (
	dim, group     = 128, 4
	rowNumbers     = (group + 2) * dim
	prompt, tokens = 250, 260
)

func must[T any](x T, err error) T {
	if err != nil {
		panic(err)
	}
	return x
}

// The test's own context is not the primary one, and all its copies go through cu.
func TestAttendsOnCuMemory(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	context := must(must(cu.GetDevice(0)).MakeContext(cu.SchedAuto))
	defer func() { must(0, context.Destroy()) }()
	for name, stream := range map[string]cu.Stream{"own": must(cu.MakeStream(cu.NonBlocking)), "default": cu.NoStream} {
		dev := must(gorgonia.Attach(context, stream))
		// The bounds allow for bfloat16 results, and for each format's own error.
		for format, bound := range map[string]float64{"f16": 0.006, "int8": 0.02, "vq4": 0.2} {
			worst := attend(dev, stream, format)
			if t.Logf("%s stream, %s: the worst error is %.4f", name, format, worst); !(worst < bound) {
				t.Fail()
			}
		}
		must(0, dev.Close())
		must(0, stream.Synchronize())
		if current := must(cu.CurrentContext()); current != context {
			t.Errorf("the current context is %v, and was %v", current, context)
		}
	}
}

// attend runs a prompt and some decode steps, and returns the worst error of a vector.
func attend(dev kernel.Device, stream cu.Stream, format string) (worst float64) {
	lib := must(kernel.Open(generated.Files))
	entry := slices.IndexFunc(lib.Attention, func(a kernel.Attention) bool {
		return a.HeadDim == dim && a.Group == group && a.Keys == format && a.Values == format
	})
	random, rows, blocks := rand.New(rand.NewPCG(1, 2)), make([]float32, tokens*rowNumbers), []int32{}
	for i := range rows {
		rows[i] = float32(random.NormFloat64())
	}
	for _, block := range random.Perm(tokens/16 + 1) {
		blocks = append(blocks, int32(block))
	}
	cache := must(paged.New(dev, lib, paged.Config{
		Entry: &lib.Attention[entry], Layers: 1, KVHeads: 1, Blocks: len(blocks), Seats: 1, MaxLength: tokens, MaxRows: prompt,
	}))
	got := make([]uint16, tokens*group*dim)
	qkv, out := must(cu.MemAlloc(4*int64(len(rows)))), must(cu.MemAlloc(2*int64(len(got))))

	must(0, cu.MemcpyHtoDAsync(qkv, unsafe.Pointer(&rows[0]), 4*int64(len(rows)), stream))
	for start, end := 0, prompt; end <= tokens; start, end = end, end+1 {
		must(0, cache.Prepare([]paged.Chunk{{Start: start, Tokens: end - start, Blocks: blocks}}))
		must(0, cache.Attend(0, gorgonia.Ptr(qkv).Add(int64(4*start*rowNumbers)), gorgonia.Ptr(out).Add(int64(2*start*group*dim))))
	}
	must(0, cu.MemcpyDtoHAsync(unsafe.Pointer(&got[0]), out, 2*int64(len(got)), stream))
	must(0, stream.Synchronize())

	for i := range tokens * group {
		var miss, size float64
		for channel, want := range reference(rows, i/group, i%group) {
			miss, size = math.Hypot(miss, float64(math.Float32frombits(uint32(got[i*dim+channel])<<16))-want), math.Hypot(size, want)
		}
		worst = max(worst, miss/size)
	}
	return worst
}

func reference(rows []float32, last, head int) (sum [dim]float64) {
	vector := func(position, head int) []float32 { return rows[position*rowNumbers+head*dim:][:dim] }
	total := 0.0
	for position := range last + 1 {
		score := 0.0
		for i, key := range vector(position, group) {
			score += float64(key) * float64(vector(last, head)[i])
		}
		weight := math.Exp(score / math.Sqrt(dim))
		for i, value := range vector(position, group+1) {
			sum[i] += weight * float64(value)
		}
		total += weight
	}
	for i := range sum {
		sum[i] /= total
	}
	return sum
}
