package plan

import (
	"sync"

	"github.com/kerf/kerf/internal/gen/codebook"
	"github.com/kerf/kerf/runtime/kernel"
)

// Grid lists the entries of a codebook that can be nearest in each cell.
type Grid = codebook.Grid

// grids has the grid of each codebook, by its index bits and dims, since many entries share one.
var grids sync.Map

// GridOf returns the grid that narrows the search of a Codebook, or nil if it has too many dims for one.
func GridOf(c *kernel.Coding) *Grid {
	if c.Dims > 2 {
		return nil
	}
	once, _ := grids.LoadOrStore([2]int{c.IndexBits(), c.Dims}, sync.OnceValue(func() *Grid { return codebook.NewGrid(c.Entries, c.Dims) }))
	return once.(func() *Grid)()
}
