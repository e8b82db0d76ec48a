package kernel

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
)

// validate refuses a manifest whose figures would make a reader index out of
// range or divide by zero.
func (m *Manifest) validate() error {
	for i := range m.Formats {
		if f := &m.Formats[i]; !f.valid() {
			return fmt.Errorf("format %q is inconsistent", f.Name)
		}
	}
	for i := range m.Kernels {
		if err := m.Kernels[i].validate(); err != nil {
			return fmt.Errorf("kernel %q has %w", m.Kernels[i].Name, err)
		}
	}
	named := slices.Concat(m.Paged, m.Sampler, m.Pairs, m.Experts)
	for _, d := range m.Decoders {
		if d.Bits < 1 || d.Bits > 16 || d.Scheme != "" && d.Scheme.Number() == 0 {
			return fmt.Errorf("the decoder for %q weights is inconsistent", d.Weights)
		}
		named = slices.AppendSeq(named, maps.Values(d.Kernels))
	}
	for _, name := range named {
		if m.Kernel(name) == nil {
			return fmt.Errorf("it names kernel %q and does not describe it", name)
		}
	}
	for i := range m.Attention {
		if a := &m.Attention[i]; !m.serves(a) {
			return fmt.Errorf("attention %q is inconsistent", a.Name)
		}
	}
	for i := range m.Trains {
		if t := &m.Trains[i]; !m.runs(t) {
			return fmt.Errorf("train %s is inconsistent", t)
		}
	}
	return nil
}

// The shapes that kernels can have.
const (
	// BlockChannels divides every head dim, rank and outlier count.
	BlockChannels = 16
	MaxHeadDim    = 512
	maxPageBytes  = 1 << 20
	maxConstant   = 1 << 16
	maxThreads    = 1024
	// No chip has this much shared memory for a block.
	maxSharedBytes = 1 << 20
)

var identifier = regexp.MustCompile(`^[A-Za-z]\w*$`)

func (k *Kernel) validate() error {
	if !identifier.MatchString(k.Name) {
		return errors.New("an impossible name")
	}
	if !within(k.Threads, 1, maxThreads) || k.Threads%32 != 0 || !within(k.SharedBytes, 0, maxSharedBytes) {
		return errors.New("an impossible launch shape")
	}
	for name, value := range k.Constants {
		if !within(value, 0, maxConstant) {
			return fmt.Errorf("an impossible %s", name)
		}
	}
	return nil
}

func within(n, least, most int) bool { return least <= n && n <= most }

func (f *Format) valid() bool {
	if strings.Trim(f.Signs, "+-") != "" || f.Signs != "" && len(f.Signs) < MaxHeadDim {
		return false
	}
	if !slices.Contains([]Basis{"", CalibratedBasis, RopePairsBasis, PageBasis}, f.Basis) {
		return false
	}
	for _, p := range f.Parts(MaxHeadDim) {
		if !within(p.Channels, 1, MaxHeadDim) || p.Channels%BlockChannels != 0 || !p.valid() {
			return false
		}
	}
	return true
}

func (c *Coding) valid() bool {
	if c.Scale != NoScale && c.Scale != PerToken && c.Scale != PerGroup {
		return false
	}
	bits := c.IndexBits()
	if float64(bits) != c.Bits*float64(c.Dims) || c.Dims != 1 && c.Code != Codebook {
		return false
	}
	switch c.Code {
	case F16, BF16:
		return bits == 16 && c.Scale == NoScale
	case E4M3:
		return bits == 8
	case Affine:
		return bits >= 2 && bits <= 8 && c.Scale != NoScale
	case Codebook, Table:
		return (c.Dims == 1 || c.Dims == 2 || c.Dims == 4) && bits >= 1 && bits <= 8 && len(c.Entries) == c.Dims<<bits &&
			(c.Code == Table || c.Scale != NoScale)
	}
	return false
}

// Fits returns why the format cannot store keys, or else values, in pages of that
// shape, or nil.
func (f *Format) Fits(keys bool, headDim, pageTokens int) error {
	switch {
	case !keys && (f.Basis != "" || f.Outliers != nil):
		return fmt.Errorf("format %s has a basis or outliers, which only keys can have", f.Name)
	case f.Compressed() && (headDim%BlockChannels != 0 || headDim > MaxHeadDim):
		return fmt.Errorf("format %s needs a head dim that is a multiple of %d up to %d, not %d",
			f.Name, BlockChannels, MaxHeadDim, headDim)
	case f.Basis != "" && f.Rank >= headDim:
		return fmt.Errorf("format %s has rank %d, which is not below the head dim %d", f.Name, f.Rank, headDim)
	case f.Outliers != nil && f.Outliers.Channels >= headDim:
		return fmt.Errorf("format %s has %d outlier channels, which leaves none of head dim %d",
			f.Name, f.Outliers.Channels, headDim)
	case f.Basis == PageBasis && f.Rank >= pageTokens:
		return fmt.Errorf("format %s stores a basis of rank %d in each page, which needs pages of more than %d tokens",
			f.Name, f.Rank, f.Rank)
	}
	return nil
}

func (m *Manifest) serves(a *Attention) bool {
	if !within(a.HeadDim, 1, MaxHeadDim) || a.HeadDim%BlockChannels != 0 || !within(a.Group, 1, maxConstant) || !within(a.Window, 0, math.MaxInt32) {
		return false
	}
	if !within(a.Sparse.SummaryLanes, 1, 32) || a.Align < 16 || a.Align&(a.Align-1) != 0 || a.PageTokens <= 0 || a.PageTokens%TileTokens != 0 {
		return false
	}
	keys, values := m.Format(a.Keys), m.Format(a.Values)
	if keys == nil || values == nil ||
		keys.Fits(true, a.HeadDim, a.PageTokens) != nil || values.Fits(false, a.HeadDim, a.PageTokens) != nil {
		return false
	}
	return a.holds(&a.Exact) && a.holds(&a.Cold) &&
		!slices.ContainsFunc(a.KernelNames(), func(name string) bool { return m.Kernel(name) == nil })
}

// holds reports whether pages of that layout can lie side by side in a pool.
func (a *Attention) holds(p *Page) bool {
	return p.TileBytes > 0 && p.Bytes <= maxPageBytes && p.Bytes%a.Align == 0 && p.Bytes/p.TileBytes >= a.PageTokens/TileTokens &&
		!slices.ContainsFunc(slices.Concat(p.Keys, p.Values, p.Basis), func(part Part) bool { return !part.liesIn(p.Bytes) })
}

func (p *Part) liesIn(pageBytes int) bool {
	strayRun := func(r Run) bool { return !within(r.Offset, 0, pageBytes-1) || !within(r.Bits, 8, 128) }
	strayCell := func(c Cell) bool { return !within(c.Token, 0, TileTokens) || !within(c.Channel, 0, MaxHeadDim) }
	return within(p.QuadBits, 1, 64) && within(p.Folded, 0, len(p.Quads)) && within(p.Table, 0, pageBytes-1) &&
		!slices.ContainsFunc(slices.Concat(p.Runs, p.Scales), strayRun) &&
		!slices.ContainsFunc(append([]Cell{p.PerGroup, p.PerThread}, p.Quads...), strayCell)
}
