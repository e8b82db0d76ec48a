package kvplan

import "github.com/kerf/kerf/runtime/kernel"

// Pair is a format for keys and one for values.
type Pair struct{ Keys, Values *kernel.Format }

// Compressed reports whether either format is.
func (p Pair) Compressed() bool { return p.Keys.Compressed() || p.Values.Compressed() }

// String spells the pair as --kv does.
func (p Pair) String() string { return PairName(p.Keys.Name, p.Values.Name) }

// PairName is one name if the two are equal, and else KEYS/VALUES.
func PairName(keys, values string) string {
	if keys == values {
		return keys
	}
	return keys + "/" + values
}

// SharedByPage returns a format whose tokens cannot leave their page, as it has a table or a basis for them, or nil.
func (p Pair) SharedByPage() *kernel.Format {
	for _, f := range [...]*kernel.Format{p.Keys, p.Values} {
		if f.PerPage() {
			return f
		}
	}
	return nil
}

// pageTokens is the page size when no kernel settles it. A basis in each page
// only pays in long ones.
func (p Pair) pageTokens() int {
	const basisPageTokens = 64
	switch {
	case p.Keys.Basis != kernel.PageBasis:
		return kernel.TileTokens
	case p.Keys.Rank < basisPageTokens:
		return basisPageTokens
	}
	return maxPageTokens
}
