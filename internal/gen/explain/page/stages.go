package page

import (
	"cmp"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/runtime/kernel"
)

// maxOps bounds the ops of the kernels whose stages a page holds. It comes to about 10 MB.
const maxOps = 40_000

// listing is a kernel, with its stages unless they are left out.
type listing struct {
	*kernel.Kernel
	Panes []pane
	Ops   []opCount
}

// pane is a stage's text, or why there is none.
type pane struct {
	Stage       build.Stage
	Title, Text string
	Missing     error
}

var stageTitles = map[build.Stage]string{build.IR: "Lane IR", build.CUDA: "CUDA C++", build.LLVM: "LLVM IR", build.PTX: "PTX"}

// opCount is how often a hardware op is written in a kernel.
type opCount struct {
	Name, Mnemonic string
	Count          int
}

// listings returns all kernels, the most telling first, and how many have no stages.
func listings(unit *build.Unit, options Options) (all []listing, omitted int, err error) {
	chosen, err := unit.Only(options.Only)
	if err != nil {
		return nil, 0, err
	}
	kernels := slices.Clone(unit.Kernels)
	slices.SortStableFunc(kernels, func(a, b *ir.Kernel) int { return rank(a) - rank(b) })
	all = make([]listing, len(kernels))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	ops := 0
	for i, k := range kernels {
		all[i].Kernel = unit.Manifest.Kernel(k.Name)
		if ops >= maxOps || !slices.Contains(chosen, k) {
			omitted++
			continue
		}
		k.Body.Walk(func(*ir.Instr) { ops++ })
		group.Go(func() error { return all[i].fill(k, options.Compile) })
	}
	return all, omitted, group.Wait()
}

// rank puts first the kernels that are particular to a spec's formats and shapes.
func rank(k *ir.Kernel) int {
	first := []string{"decode", "chain", "encode", "prefill", "matmul"}
	if i := slices.IndexFunc(first, func(prefix string) bool { return strings.HasPrefix(k.Name, prefix) }); i >= 0 {
		return i
	}
	return len(first)
}

func (l *listing) fill(k *ir.Kernel, compile build.Compiler) error {
	for _, stage := range build.KernelStages {
		text, err := build.Print(k, stage, compile)
		if err != nil && stage != build.PTX {
			return err
		}
		l.Panes = append(l.Panes, pane{stage, stageTitles[stage], string(text), err})
	}
	l.Ops = hardwareOps(k)
	return nil
}

// mnemonic matches the start of an op's PTX, if that is a plain instruction.
var mnemonic = regexp.MustCompile(`^[a-z][\w.:]*`)

func hardwareOps(k *ir.Kernel) (ops []opCount) {
	counts := map[ir.Op]int{}
	k.Body.Walk(func(in *ir.Instr) { counts[in.Op]++ })
	for op, count := range counts {
		if m := mnemonic.FindString(op.PTX); m != "" {
			ops = append(ops, opCount{op.Name, m, count})
		}
	}
	slices.SortFunc(ops, func(a, b opCount) int { return cmp.Or(b.Count-a.Count, cmp.Compare(a.Name, b.Name)) })
	return ops
}
