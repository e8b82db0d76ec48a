package check

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/runtime/kernel"
)

// These are among the quickest to simulate.
const (
	codebookEntry = "head_dim: 32, group: 4, keys: tq4, values: tq4"
	affineEntry   = "head_dim: 48, group: 1, keys: int4, values: int4"
	e4m3Entry     = "head_dim: 32, group: 1, keys: fp8, values: fp8"
	fittedEntry   = "head_dim: 32, group: 1, keys: page16, values: lut4, page: {tokens: 32}"
)

// edit changes the nth instruction that matches; a negative n counts from the end.
func edit(n int, matches func(*ir.Instr) bool, change func(*ir.Instr)) func(*ir.Kernel) {
	return func(k *ir.Kernel) {
		var found []*ir.Instr
		k.Body.Walk(func(in *ir.Instr) {
			if matches(in) {
				found = append(found, in)
			}
		})
		change(found[(n+len(found))%len(found)])
	}
}

func is(op ir.Op) func(*ir.Instr) bool { return func(in *ir.Instr) bool { return in.Op == op } }

func makes(name string) func(*ir.Instr) bool {
	return func(in *ir.Instr) bool { return len(in.Results) > 0 && in.Results[0].Name == name }
}

func drop(in *ir.Instr)                 { *in = ir.Instr{Op: ir.Note} }
func become(op ir.Op) func(*ir.Instr)   { return func(in *ir.Instr) { in.Op = op } }
func shiftBy(bytes int) func(*ir.Instr) { return func(in *ir.Instr) { in.Imm += bytes } }
func swapArgs(in *ir.Instr)             { slices.Reverse(in.Args) }

// ignore makes a kernel read zero in place of a parameter.
func ignore(param string) func(*ir.Kernel) {
	return func(k *ir.Kernel) {
		v := k.Params[slices.IndexFunc(k.Params, func(p ir.Param) bool { return p.Name == param })].Value
		k.Body.Walk(func(in *ir.Instr) {
			for i, arg := range in.Args {
				if arg == v {
					in.Args[i] = &ir.Value{Type: v.Type, Const: true}
				}
			}
		})
	}
}

// cutLoop ends the first loop with that index after some rounds.
func cutLoop(index string, rounds uint64) func(*ir.Kernel) {
	return edit(0, func(in *ir.Instr) bool { return in.Op == ir.For && in.Body.Params[0].Name == index },
		func(in *ir.Instr) { in.Args[1] = &ir.Value{Type: ir.I32, Const: true, Bits: rounds} })
}

func TestPlantedFaultsAreCaught(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, family, entry, detail string
		plant                       func(*ir.Kernel)
	}{
		{"a shifted load", "append", codebookEntry, "out-of-bounds read", edit(-1, is(ir.Load4), shiftBy(16))},
		{"no barrier after the tables", "decode", codebookEntry, "no barrier", edit(0, is(ir.Barrier), drop)},
		{"no barrier before a stage is refilled", "prefill", codebookEntry, "race on shared memory", edit(-2, is(ir.Barrier), drop)},
		{"a wrong turn", "append", codebookEntry, "error", edit(-1, is(ir.Cos), become(ir.Sin))},
		{"a missing store", "append", codebookEntry, "error NaN", edit(-1, is(ir.Store2), drop)},
		{"a wrong scale", "encode", codebookEntry, "its scale", edit(-1, is(ir.FDiv), swapArgs)},
		{"a wrong search", "encode", codebookEntry, "the nearest is", edit(0, makes("distance"), become(ir.FAdd))},
		{"no rescaling", "decode", codebookEntry, "error", edit(0, makes("factor"), become(ir.Cos))},
		{"a wrong operand type", "prefill", codebookEntry, "error", edit(0, is(ir.MmaF16), become(ir.MmaBF16))},
		{"no wait for the copies", "prefill90", codebookEntry, "shared memory", edit(-1, is(ir.WaitAsync), drop)},
		{"no rescaling", "prefill90", codebookEntry, "error", edit(0, makes("factor"), become(ir.Cos))},
		{"no window", "prefill90", codebookEntry, "window", ignore("window")},
		{"a wrong weight", "merge", codebookEntry, "error", edit(0, is(ir.Fma), swapArgs)},
		{"a counter that is not reset", "decode", codebookEntry, "error", edit(0, is(ir.Store1), drop)},
		{"a wrong range", "encode", affineEntry, "its offset", edit(0, is(ir.FMin), become(ir.FMax))},
		{"a wrong type", "restore", affineEntry, "error", edit(-1, is(ir.PackF16), become(ir.PackBF16))},
		{"an early clamp", "encode", e4m3Entry, "the nearest is", edit(0, is(ir.FMin), become(ir.FMax))},
		{"no window", "prefill", affineEntry, "window", ignore("window")},
		{"no cap", "decode", affineEntry, "soft cap", ignore("softcap")},
		{"no map", "append", affineEntry, "mapped keys", ignore("mapped")},
		{"one step of Lloyd's", "encode", fittedEntry, "its table", cutLoop("round", 1)},
		{"a row short", "encode", fittedEntry, "row 15 of its basis", cutLoop("coefficient", 15)},
		{"a careless pivot", "encode", fittedEntry, "largest remainder", edit(0, is(ir.FMax), become(ir.FMin))},
	} {
		t.Run(c.name+" in "+c.family, func(t *testing.T) {
			t.Parallel()
			unit, lib := compileSpec(t, specOf(t, c.entry))
			k := unit.Kernels[slices.IndexFunc(unit.Kernels, func(k *ir.Kernel) bool { return strings.HasPrefix(k.Name, c.family+"_") })]
			c.plant(k)
			results, err := Run(sim.New(unit.Kernels, sim.Options{Multiprocessors: 1}), lib, Options{Only: k.Name})
			if err != nil {
				t.Fatal(err)
			}
			if len(results) != 1 || results[0].OK || !strings.Contains(results[0].Detail, c.detail) {
				t.Errorf("got %+v, want a failure with %q", results, c.detail)
			}
		})
	}
}

func TestKernelWithoutACheckFails(t *testing.T) {
	lib := &kernel.Library{Manifest: kernel.Manifest{Kernels: []kernel.Kernel{{Name: "stray"}, {Name: "stray"}}}}
	results, err := Run(sim.New(nil, sim.Options{}), lib, Options{})
	if err != nil || len(results) != 1 || results[0].OK {
		t.Errorf("got %+v, %v", results, err)
	}
	if _, err := Run(sim.New(nil, sim.Options{}), lib, Options{Only: "absent"}); err == nil {
		t.Error("a filter that matches nothing is accepted")
	}
}

func TestNaNFailsAndEncodes(t *testing.T) {
	book, e := ledger{}, expectation{want: []float64{3, 4}, tolerance: 0.25}
	for _, got := range [][]float64{{3, 5}, {math.NaN(), 4}, {3, 4}} {
		book.add(e.judge("k", got, func() string { return "here" }))
	}
	book.add(e.judge("fine", []float64{3, 5}, nil))
	data, err := json.Marshal([]Result{book["k"], book["fine"]})
	const want = `[{"kernel":"k","error":1.7976931348623157e+308,"ok":false,"detail":"here: error NaN, above 0.25"},` +
		`{"kernel":"fine","error":0.2,"ok":true}]`
	if err != nil || string(data) != want {
		t.Errorf("got %s, %v", data, err)
	}
}
