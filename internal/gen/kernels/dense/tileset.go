package dense

import "slices"

// oldestSharedBytes is what sm_80 gives a block.
const oldestSharedBytes = 163 << 10

// SamePlace reports whether two tiles would serve the same products on the same chips.
// A set holds only one of them.
func (t Tile) SamePlace(other Tile) bool {
	return t.Height() == other.Height() && t.Method.ForHopper() == other.Method.ForHopper()
}

// Fits reports whether a block with so much shared memory holds the tile.
func (t Tile) Fits(bits, sharedBytes int) bool { return t.sharedBytes(weightBits(bits)) <= sharedBytes }

// ServeAllRows reports whether tiles, no two in the same place, take any number of rows on sm_80 and sm_90a.
func ServeAllRows(tiles []Tile, bits int) bool {
	return slices.ContainsFunc(tiles, func(t Tile) bool { return t.takesTheRest(tiles) && t.Fits(bits, oldestSharedBytes) })
}

// takesTheRest reports whether the tile is Staged, and higher than all that take no more rows than their own.
// One that is only as high could be chosen in its place.
func (t Tile) takesTheRest(tiles []Tile) bool {
	return t.Method == Staged && !slices.ContainsFunc(tiles, func(other Tile) bool { return other.Method.Streams() && other.Rows >= t.Rows })
}

// portableSharedBytes is what every GPU that Kerf runs on gives a block.
const portableSharedBytes = 99 << 10

// WithFallbacks adds the default tile of each height whose own tiles do not run on every GPU,
// and then a higher one if some GPU would still be left with a limit on its rows.
func WithFallbacks(tiles []Tile, w Weights) []Tile {
	portable := func(t Tile) bool { return !t.Method.ForHopper() && t.Fits(w.SlabBits(), portableSharedBytes) }
	all, defaults := slices.Clone(tiles), DefaultTiles(w)
	for _, fallback := range defaults {
		rivals := slices.DeleteFunc(slices.Clone(tiles), func(t Tile) bool { return t.Height() != fallback.Height() })
		if len(rivals) > 0 && portable(fallback) && !slices.ContainsFunc(rivals, portable) {
			all = append(all, fallback)
		}
	}
	unlimited := func(t Tile) bool { return portable(t) && t.takesTheRest(all) }
	if !slices.ContainsFunc(all, unlimited) {
		all = append(all, defaults[slices.IndexFunc(defaults, unlimited)])
	}
	return all
}
