package codebook

import (
	"math"
	"slices"
)

// Grid narrows the search of a codebook with one or two dims. It has Side cells along
// each, Step wide and centred on zero, of which the outer ones have no end.
type Grid struct {
	Side int
	Step float64
	// Candidates has, for each cell, every entry that is the nearest to some point of it.
	// The last dim varies fastest. Repeats make the lists equally long.
	Candidates [][]byte
}

const (
	// gridWords bounds the size of the lists, at four candidates a word.
	gridWords = 800
	// far is beyond any f16.
	far = 1 << 17
	// overlap widens the cells, since float32 may put a point near an edge on either side.
	overlap = 1e-3
)

// NewGrid returns the grid with the shortest lists, among some that are small enough.
func NewGrid(entries []float32, dims int) *Grid {
	regions := nearestRegions(entries, dims)
	for words := 1; ; words++ {
		side := min(int(math.Sqrt(float64(gridWords/words))), len(regions))
		if dims == 1 {
			side = min(gridWords/words, 4*len(regions))
		}
		var best *Grid
		for width := 4.0; width <= 8; width += 0.5 {
			if g := layGrid(regions, dims, side, width/float64(side)); best == nil || g.Length() < best.Length() {
				best = g
			}
		}
		if best.Length() <= 4*words {
			return best
		}
	}
}

// Length is that of each list.
func (g *Grid) Length() int { return len(g.Candidates[0]) }

func layGrid(regions []polygon, dims, side int, step float64) *Grid {
	g, rows := &Grid{Side: side, Step: step}, 1
	if dims == 2 {
		rows = side
	}
	g.Candidates = make([][]byte, side*rows)
	longest := 0
	for entry, region := range regions {
		for x := range side {
			strip := region.between(point{1, 0}, x, side, step)
			for y := 0; y < rows && len(strip) > 0; y++ {
				if list := &g.Candidates[x*rows+y]; len(strip.between(point{0, 1}, y, rows, step)) > 0 {
					*list = append(*list, byte(entry))
					longest = max(longest, len(*list))
				}
			}
		}
	}
	for i, list := range g.Candidates {
		g.Candidates[i] = append(list, slices.Repeat(list[:1], longest-len(list))...)
	}
	return g
}

type point [2]float64

func (p point) dot(q point) float64 { return p[0]*q[0] + p[1]*q[1] }

// polygon is convex.
type polygon []point

// nearestRegions returns each entry's Voronoi region. Scalars lie on the first axis.
func nearestRegions(entries []float32, dims int) []polygon {
	points := make([]point, len(entries)/dims)
	for i, x := range entries {
		points[i/dims][i%dims] = float64(x)
	}
	regions := make([]polygon, len(points))
	for i, p := range points {
		regions[i] = polygon{{-far, -far}, {far, -far}, {far, far}, {-far, far}}
		for _, q := range points {
			regions[i] = regions[i].below(point{q[0] - p[0], q[1] - p[1]}, (q.dot(q)-p.dot(p))/2)
		}
	}
	return regions
}

// between returns the part in one of so many cells along an axis.
func (p polygon) between(axis point, cell, cells int, step float64) polygon {
	start := (float64(cell) - float64(cells)/2) * step
	if cell > 0 {
		p = p.below(point{-axis[0], -axis[1]}, overlap-start)
	}
	if cell < cells-1 {
		p = p.below(axis, start+step+overlap)
	}
	return p
}

// below returns the part where the product with normal is at most limit.
func (p polygon) below(normal point, limit float64) (kept polygon) {
	if !slices.ContainsFunc(p, func(corner point) bool { return corner.dot(normal) > limit }) {
		return p
	}
	for i, from := range p {
		to := p[(i+1)%len(p)]
		a, b := from.dot(normal)-limit, to.dot(normal)-limit
		if a <= 0 {
			kept = append(kept, from)
		}
		if (a <= 0) != (b <= 0) {
			kept = append(kept, point{from[0] + (to[0]-from[0])*a/(a-b), from[1] + (to[1]-from[1])*a/(a-b)})
		}
	}
	return kept
}
