package kernel

import (
	"fmt"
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
	for _, k := range m.Kernels {
		if k.Threads <= 0 || k.Threads%32 != 0 || k.SharedBytes < 0 {
			return fmt.Errorf("kernel %q has an impossible launch shape", k.Name)
		}
		for name, value := range k.Constants {
			if value < 0 || value > maxConstant {
				return fmt.Errorf("kernel %q has an impossible %s", k.Name, name)
			}
		}
		if k.Arch != "" && k.Arch != HopperArch && k.Arch != AdaArch {
			return fmt.Errorf("kernel %q is for the unknown architecture %q", k.Name, k.Arch)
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
)

func (f *Format) valid() bool {
	if strings.Trim(f.Signs, "+-") != "" || f.Signs != "" && len(f.Signs) < MaxHeadDim {
		return false
	}
	if !slices.Contains([]Basis{"", CalibratedBasis, RopePairsBasis, PageBasis}, f.Basis) {
		return false
	}
	for _, p := range f.Parts(MaxHeadDim) {
		if p.Channels <= 0 || p.Channels%BlockChannels != 0 || !p.valid() {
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
	if a.HeadDim <= 0 || a.Group <= 0 || a.Align < 16 || a.Align&(a.Align-1) != 0 || a.PageTokens <= 0 || a.PageTokens%TileTokens != 0 {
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
	return p.TileBytes > 0 && p.Bytes <= maxPageBytes && p.Bytes%a.Align == 0 && p.Bytes/p.TileBytes >= a.PageTokens/TileTokens
}
