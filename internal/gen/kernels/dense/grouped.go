package dense

import "github.com/kerf/kerf/internal/ir/tile"

// Group describes tiles of rows from anywhere. Each tile takes one of several matrices that lie end to end.
type Group struct {
	// Tiles is the number in use, which only a persistent kernel needs. For a Warpgroup, none of those may be empty.
	Tiles tile.Val
	// Matrix is negative for an empty tile.
	Matrix func(index tile.Val) tile.Val
	// Source gives the row of x for a line, counted through all tiles, and Target the row of out. Both are negative for an empty line.
	Source, Target func(line tile.Val) tile.Val
}

// Grouped is the body of a matmul whose rows are a group. The grid of a Staged one is (tiles of outputs, tiles), and
// that of one for Hopper is (blocks). find declares any further parameters, and awaits the earlier kernels.
func (t Tile) Grouped(b *tile.Builder, w Weights, find func() Group) {
	m := newMatmul(b, t, w)
	group := find()
	switch m.group = &group; t.Method {
	case Warpgroup:
		warpgroups(m)
	case Piped:
		piped(m)
	default:
		matrix := group.Matrix(m.BlockY())
		m.If(matrix.Ge(0), func() {
			m.weights = m.pastMatrices(m.weights, matrix.Mul(m.panels)).Named("matrix")
			m.findOutputScales(m.weights)
			staged(m)
		})
	}
}

// groupJob numbers a Warpgroup's jobs across the outputs first.
func (m *matmul) groupJob(index tile.Val) job {
	j, down := job{firstSlab: m.Int(0), endSlab: m.slabs, outRow: m.Int(0)}, m.BlockY()
	if m.tile.Method == Warpgroup {
		_, across := m.tiles()
		down = index.Div(across)
		index, j.matrixPanel = index.Sub(down.Mul(across)), m.group.Matrix(down).Mul(m.panels).Named("matrix_panel")
	}
	j.firstRow, j.firstPanel = down.Mul(m.tile.Rows).Named("first_row"), index.Mul(m.tile.Outputs/panelOutputs).Named("first_panel")
	return j
}

// inMatrix moves the address of a panel from the first matrix to that of a Warpgroup's job.
func (m *matmul) inMatrix(j job, panel tile.Val) tile.Val {
	if m.group == nil {
		return panel
	}
	return m.pastMatrices(panel, j.matrixPanel)
}

// target returns the row of out for a line of a group, which for an empty one lies past the last.
func (m *matmul) target(line tile.Val) tile.Val {
	row := m.group.Target(line)
	return row.Lt(0).Select(m.rows, row).Named("target_row")
}

// sourceRow returns the row of x for a row of a job.
func (m *matmul) sourceRow(row tile.Val) tile.Val {
	if m.group == nil {
		return row
	}
	return m.group.Source(row).Max(0)
}

// stageTargets returns what gives the row of out for a row of the job, after a barrier.
func (m *matmul) stageTargets(j job) func(row tile.Val) tile.Val {
	if m.group == nil {
		return func(row tile.Val) tile.Val { return row }
	}
	targets := m.Shared(4 * m.tile.Rows)
	m.For("line", m.Thread(), m.tile.Rows, m.tile.Threads(), func(line tile.Val) {
		line.Mul(4).Store(targets, m.target(j.firstRow.Add(line)))
	})
	return func(row tile.Val) tile.Val { return row.Sub(j.firstRow).Mul(4).Load(targets, 1)[0] }
}
