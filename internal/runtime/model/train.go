package model

import "iter"

// TrainShape is the modes of a tensor train. An input's index is its digits in the
// modes of In, the first being the slowest, and likewise an output's.
type TrainShape struct {
	In, Out []int
	// Replaces says that the module has no matrix. Otherwise the train is added to it.
	Replaces bool
}

// Plain reports whether the train is an ordinary low-rank product: inputs to rank, then rank to outputs.
func (t *TrainShape) Plain() bool { return len(t.In) == 2 && t.In[1] == 1 && t.Out[0] == 1 }

// Train is a matrix as a chain of cores:
//
//	W[o][i] = Σ Cores[0][0][o₀][i₀][a] · Cores[1][a][o₁][i₁][b] ⋯ Cores[last][z][o_last][i_last][0]
//
// At rank r, each of a, b, … z runs from 0 to r − 1 only.
type Train struct {
	TrainShape
	// Rank is the size of every bond between two cores.
	Rank int
	// Cores are [left bond][output mode][input mode][right bond], with a row for each place in the left bond.
	Cores []Matrix
}

// TopRank returns the rank at which the trains are stored, or zero if there are none.
func (s *Shape) TopRank() int {
	if len(s.Ranks) == 0 {
		return 0
	}
	return s.Ranks[len(s.Ranks)-1]
}

// CoreDims returns the four sizes of a core at a rank.
func (t *TrainShape) CoreDims(core, rank int) []int {
	dims := []int{rank, t.Out[core], t.In[core], rank}
	if core == 0 {
		dims[0] = 1
	}
	if core == len(t.In)-1 {
		dims[3] = 1
	}
	return dims
}

// Parameters returns the number of values in the cores at a rank.
func (t *TrainShape) Parameters(rank int) (total int64) {
	for core := range t.In {
		dims := t.CoreDims(core, rank)
		total += int64(dims[0]*dims[1]) * int64(dims[2]*dims[3])
	}
	return total
}

// AllTrains goes through the trains by layer, then by module.
func (s *Shape) AllTrains() iter.Seq2[Place, *TrainShape] {
	return func(yield func(Place, *TrainShape) bool) {
		for layer := range s.Trains {
			for module, train := range s.Trains[layer] {
				if train != nil && !yield(Place{layer, Module(module)}, train) {
					return
				}
			}
		}
	}
}

// TrainCount returns the number of trains.
func (s *Shape) TrainCount() (count int) {
	for range s.AllTrains() {
		count++
	}
	return count
}

// Replaced reports whether a module has a train in place of its matrix.
func (s *Shape) Replaced(layer int, module Module) bool {
	return s.Trains != nil && s.Trains[layer][module] != nil && s.Trains[layer][module].Replaces
}

// TrainParameters returns the number of values in all trains at a rank.
func (s *Shape) TrainParameters(rank int) (total int64) {
	for _, train := range s.AllTrains() {
		total += train.Parameters(rank)
	}
	return total
}
