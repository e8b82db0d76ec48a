package dense

import "slices"

// oldestSharedBytes is what sm_80 gives a block.
const oldestSharedBytes = 163 << 10

// SamePlace reports whether two tiles would serve the same products on the same chips.
// A set holds only one of them.
func (t Tile) SamePlace(other Tile) bool {
	return t.Height() == other.Height() && (t.Method == Warpgroup) == (other.Method == Warpgroup)
}

// Fits reports whether a block with so much shared memory holds the tile.
func (t Tile) Fits(bits, sharedBytes int) bool { return t.sharedBytes(weightBits(bits)) <= sharedBytes }

// ServeAllRows reports whether tiles, no two in the same place, take any number of rows on sm_80.
// A Stream tile takes no more rows than its own, so a Staged one must be higher than all of those.
func ServeAllRows(tiles []Tile, bits int) bool {
	return slices.ContainsFunc(tiles, func(t Tile) bool {
		return t.Method == Staged && t.Fits(bits, oldestSharedBytes) &&
			!slices.ContainsFunc(tiles, func(other Tile) bool { return other.Method == Stream && other.Rows > t.Rows })
	})
}

// portableSharedBytes is what every GPU that Kerf runs on gives a block.
const portableSharedBytes = 99 << 10

// WithFallbacks adds the default tile of each height whose own tiles do not run on every GPU.
func WithFallbacks(tiles []Tile, bits int) []Tile {
	portable := func(t Tile) bool { return t.Method != Warpgroup && t.Fits(bits, portableSharedBytes) }
	all := slices.Clone(tiles)
	for _, fallback := range DefaultTiles(bits) {
		rivals := slices.DeleteFunc(slices.Clone(tiles), func(t Tile) bool { return t.Height() != fallback.Height() })
		if len(rivals) > 0 && portable(fallback) && !slices.ContainsFunc(rivals, portable) {
			all = append(all, fallback)
		}
	}
	return all
}
