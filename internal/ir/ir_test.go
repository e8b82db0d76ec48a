package ir

import (
	"fmt"
	"math"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

type values = []*Value

// sample is a kernel with a loop and a branch, and handles on its parts. The
// loop carries a sum that is stored, a value that never changes, and one that nothing reads.
type sample struct {
	*Kernel
	loop, branch, add, store *Instr
}

func newSample() sample {
	k := &Kernel{Name: "sample", Threads: 64, SharedBytes: 16, Tables: []Table{{Name: "ones", Words: []uint32{1, 1}}}}
	value := func(t Type, name string) *Value {
		k.Values += 2
		return &Value{ID: k.Values - 1, Type: t, Name: name}
	}
	number := func(x int32) *Value { return &Value{Type: I32, Const: true, Bits: uint64(uint32(x))} }
	op := func(op Op, args ...*Value) *Instr {
		in := &Instr{Op: op, Args: args}
		for _, t := range op.Out {
			in.Results = append(in.Results, value(t, ""))
		}
		return in
	}
	out, n := value(Ptr, "out"), value(I32, "n")
	i, sum, same, unread := value(I32, "i"), value(I32, "sum"), value(I32, "same"), value(I32, "unread")
	test, add, double := op(ILt, i, number(3)), op(IAdd, sum, same), op(IAdd, unread, unread)
	branch := &Instr{
		Op: If, Args: test.Results, Results: values{value(I32, "next"), value(F32, "spare")},
		Body: &Block{Instrs: []*Instr{add}, Yield: values{add.Results[0], {Type: F32, Const: true, Bits: uint64(math.Float32bits(0.5))}}},
		Else: &Block{Yield: values{sum, {Type: F32, Const: true}}},
	}
	loop := &Instr{
		Op: For, Args: values{number(0), n, number(1), number(-1), n, number(1)},
		Results: values{value(I32, "total"), value(I32, "kept"), value(I32, "")},
		Body: &Block{
			Params: values{i, sum, same, unread}, Instrs: []*Instr{test, branch, double},
			Yield: values{branch.Results[0], same, double.Results[0]},
		},
	}
	store := op(Store2, out, loop.Results[0], loop.Results[1])
	store.Imm = 8
	k.Params = []Param{{Value: out}, {Value: n}}
	k.Body = &Block{Instrs: []*Instr{{Op: Note, Text: "Sum."}, op(Load1, out), op(ShuffleXor, n, n), loop, op(Barrier), store}}
	return sample{k, loop, branch, add, store}
}

func TestTextForm(t *testing.T) {
	const want = `kernel sample(%out.1 ptr, %n.3 i32) threads 64 shared 16
  table #0 ones, 2 words
  // Sum.
  %29 = load1 %out.1
  %31 = shfl_xor %n.3, %n.3
  %total.23, %kept.25, %27 = for 0, %n.3, 1, -1, %n.3, 1 as %i.5, %sum.7, %same.9, %unread.11
    %13 = ilt %i.5, 3
    %next.19, %spare.21 = if %13
      %15 = iadd %sum.7, %same.9
      yield %15, 0.5f
    else
      yield %sum.7, 0f
    %17 = iadd %unread.11, %unread.11
    yield %next.19, %same.9, %17
  barrier
  store2 %out.1, %total.23, %kept.25 #8
`
	if diff := cmp.Diff(want, newSample().String()); diff != "" {
		t.Error(diff)
	}
}

func TestOptimize(t *testing.T) {
	const want = `kernel sample(%out.0 ptr, %n.1 i32) threads 64 shared 16
  table #0 ones, 2 words
  // Sum.
  %total.2 = for 0, %n.1, 1, -1 as %i.3, %sum.4
    %5 = ilt %i.3, 3
    %next.6 = if %5
      %7 = iadd %sum.4, %n.1
      yield %7
    else
      yield %sum.4
    yield %next.6
  barrier
  store2 %out.0, %total.2, %n.1 #8
`
	s := newSample()
	for range 2 {
		if err := Optimize(s.Kernel); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, s.String()); diff != "" || s.Values != 8 {
			t.Errorf("%d values\n%s", s.Values, diff)
		}
	}
}

func TestLoopWithoutEffectsIsDropped(t *testing.T) {
	s := newSample()
	s.store.Args[1] = s.loop.Results[1]
	if err := Optimize(s.Kernel); err != nil || strings.Contains(s.String(), "for") {
		t.Errorf("%v\n%s", err, s)
	}
}

func TestVerifierErrors(t *testing.T) {
	for _, c := range []struct {
		want   string
		damage func(sample)
	}{
		{"48 threads are not", func(s sample) { s.Threads = 48 }},
		{"2048 threads are not", func(s sample) { s.Threads = 2048 }},
		{"%n.3 is not a fresh value", func(s sample) { s.add.Results[0] = s.Params[1].Value }},
		{"is not a fresh value", func(s sample) { s.Values = 20 }},
		{"store2: %15 is used where it is not defined", func(s sample) { s.store.Args[1] = s.add.Results[0] }},
		{"store2: %i.5 is used where", func(s sample) { s.store.Args[1] = s.loop.Body.Params[0] }},
		{"if: %15 is used where", func(s sample) { s.branch.Else.Yield[0] = s.add.Results[0] }},
		{"iadd: %total.23 is used where", func(s sample) { s.add.Args[0] = s.loop.Results[0] }},
		{"for: if: fadd: arguments are [i32 i32], want [f32 f32]", func(s sample) { s.add.Op = FAdd }},
		{"ilt: results are [i32], want [pred]", func(s sample) { s.add.Op = ILt }},
		{"if: arguments are [i32], want [pred]", func(s sample) { s.branch.Args = s.add.Args[:1] }},
		{"if: yielded values are [], want [i32 f32]", func(s sample) { s.branch.Else.Yield = nil }},
		{"if: a block is missing", func(s sample) { s.branch.Else = nil }},
		{"for: block parameters are [i32]", func(s sample) { s.loop.Body.Params = s.loop.Body.Params[:1] }},
		{"there is no table 1", func(s sample) { *s.store = Instr{Op: TableAddr, Imm: 1} }},
	} {
		s := newSample()
		c.damage(s)
		if err := Optimize(s.Kernel); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestOpRowsAreConsistent(t *testing.T) {
	names := map[string]bool{}
	for _, op := range Ops {
		if names[op.Name] {
			t.Errorf("two ops are named %s", op.Name)
		}
		names[op.Name] = true
		if op.PTX == "" || op == Settle || op == SettleInt {
			continue
		}
		got, want := map[string]bool{}, map[string]bool{}
		for _, operand := range regexp.MustCompile(`%\d+`).FindAllString(op.PTX, -1) {
			got[operand] = true
		}
		for i := range len(op.In) + len(op.Out) - op.Tied {
			want[fmt.Sprint("%", i)] = true
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("the operands of %s:\n%s", op.Name, diff)
		}
	}
}
