package sim

import "github.com/kerf/kerf/internal/ir"

// A register that may hold a product's result has that product's batch in warp.batches,
// or zero once it is settled. Only the steps that touch such registers keep track.

// productResults finds the values that may be a product's result, passed on by loops,
// branches and Settle.
func productResults(body *ir.Block) map[*ir.Value]bool {
	found := map[*ir.Value]bool{}
	pass := func(to, from []*ir.Value) {
		for i, v := range from {
			if found[v] {
				found[to[i]] = true
			}
		}
	}
	for known := -1; known != len(found); {
		known = len(found)
		body.Walk(func(in *ir.Instr) {
			for _, inner := range in.Blocks() {
				pass(in.Results, inner.Yield)
			}
			switch {
			case in.Op.Group != nil:
				for _, v := range in.Results {
					found[v] = true
				}
			case in.Op.Settles():
				pass(in.Results, in.Args)
			case in.Op == ir.For:
				pass(in.Results, in.Args[3:])
				pass(in.Body.Params[1:], in.Results)
			}
		})
	}
	return found
}

func moveSum(w *warp, in *instr) {
	moveWords(w, in)
	w.batches[in.out[0]] = w.batches[in.arg[0]]
}

// moveSettled moves a value that is no product's result to where one may be.
func moveSettled(w *warp, in *instr) {
	moveWords(w, in)
	w.batches[in.out[0]] = 0
}

// settle leaves a result that is still in flight as it is.
func settle(w *warp, in *instr) {
	if moveSum(w, in); w.batches[in.out[0]] <= w.products.done {
		w.batches[in.out[0]] = 0
	}
}

func requireSettled(w *warp, in *instr) {
	switch batch := w.batches[in.arg[0]]; {
	case batch > w.products.done:
		w.fail(lowest(w.mask), "a product's result is used before AwaitProducts has waited for it")
	case batch != 0:
		w.fail(lowest(w.mask), "a product's result is used with no Settle after its wait")
	}
}
