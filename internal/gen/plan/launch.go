package plan

// SetHeads is the number of query heads in one of decode's right operands. Each
// takes two of the eight columns.
const SetHeads = 4

// Launch is the shape of the decode kernel, which runs one block on each
// multiprocessor.
type Launch struct {
	Warps int
	// HeadSets is how many sets of query heads share one reading of a page.
	// A larger group takes more warps.
	HeadSets int
}

func planLaunch(a *Attention) Launch {
	l := Launch{HeadSets: 1}
	if a.Group > SetHeads {
		l.HeadSets = 2
	}
	// A lane holds an exact tile, then outputs and queries for each set, then
	// addresses and softmax state.
	registers := a.HeadDim/2 + l.HeadSets*(a.HeadDim/8+a.HeadDim/16) + 40
	switch {
	case registers <= 128:
		l.Warps = 16
	case registers <= 168:
		l.Warps = 12
	default:
		l.Warps = 8
	}
	return l
}
