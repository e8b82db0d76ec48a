package dense

import (
	"cmp"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/runtime/kernel"
)

// Shares is the kernels of a rank that holds a run of the vocabulary.
type Shares struct {
	lookUp generated.LookUpShare
	join   generated.JoinShares
}

// LoadShares prepares them.
func LoadShares(dev kernel.Device, lib *kernel.Library, decoder *kernel.Decoder) (*Shares, error) {
	l := &loader{dev: dev, lib: lib, decoder: decoder}
	s := &Shares{load(l, generated.LoadLookUpShare, "share", "tile_columns"), load(l, generated.LoadJoinShares, "join", "tile_columns")}
	return s, l.err
}

// Embed launches a lookup in a table of count tokens from first on. Other tokens get zeros. It starts no norm.
func (s *Shares) Embed(e Embedding, first, count int) error {
	return s.lookUp.Launch(kernel.Grid{X: e.Rows, Y: intmath.CeilDiv(e.Table.Inputs, s.lookUp.Constants["tile_columns"])}, generated.LookUpShareArgs{
		Width: int32(e.Table.Inputs), Out: e.Out, Table: e.Table.Data, Tokens: e.Tokens, Drawn: e.Drawn, DrawnBytes: int32(e.DrawnBytes),
		First: int32(first), Count: int32(count), Scale: cmp.Or(e.Scale, 1),
	})
}

// Join turns f32 [ranks][rows][size] into [rows][width]. The last rank's runs are cut short to fit. Both lengths are multiples of 4.
func (s *Shares) Join(out, shares kernel.Ptr, rows, size, width int) error {
	return s.join.Launch(kernel.Grid{X: rows, Y: intmath.CeilDiv(width, s.join.Constants["tile_columns"])}, generated.JoinSharesArgs{
		Width: int32(width), Out: out, Shares: shares, Rows: int32(rows), Size: int32(size),
	})
}
