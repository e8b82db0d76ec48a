// Package plan turns a spec into layouts, codebooks and launch shapes. They are
// computed here alone; kernels and the runtime only read them.
package plan

import (
	"fmt"
	"math/bits"
	"strings"

	"github.com/kerf/kerf/internal/gen/codebook"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

// Plan is all that the kernels of a spec are built from.
type Plan struct {
	Formats   []kernel.Format
	Attention []*Attention
	Trains    []*Train
}

// Attention is a manifest entry, with what only the compiler needs.
type Attention struct {
	kernel.Attention
	KeyFormat, ValueFormat *kernel.Format `json:"-"`
	Launch                 Launch
}

// New plans a checked spec.
func New(s *spec.Spec) (*Plan, error) {
	p := &Plan{}
	formats := map[string]*kernel.Format{}
	for _, f := range s.Formats {
		format, err := planFormat(f)
		if err != nil {
			return nil, fmt.Errorf("format %s: %w", f.Name, err)
		}
		formats[f.Name] = format
		p.Formats = append(p.Formats, *format)
	}
	for _, a := range s.Attention {
		p.Attention = append(p.Attention, planAttention(a, formats[a.Keys.Name], formats[a.Values.Name]))
	}
	for _, t := range s.Trains {
		p.Trains = append(p.Trains, planTrain(t))
	}
	return p, nil
}

func planFormat(f spec.Format) (_ *kernel.Format, err error) {
	format := &kernel.Format{Name: f.Name, Basis: kernel.Basis(f.Basis), Rank: f.Rank}
	if f.Transform == "hadamard" {
		format.Signs = codebook.Signs(f.Seed)
	}
	if f.Outliers.Channels > 0 {
		format.Outliers = &kernel.Outliers{Channels: f.Outliers.Channels}
		if format.Outliers.Coding, err = planCoding(f.Outliers.Coding); err != nil {
			return nil, err
		}
	}
	format.Coding, err = planCoding(f.Coding)
	return format, err
}

func planCoding(s spec.Coding) (c kernel.Coding, err error) {
	c = kernel.Coding{Code: kernel.Code(s.Code), Bits: s.Bits, Dims: s.Dims, Scale: kernel.Scale(s.Scale)}
	if c.Code == kernel.Codebook || c.Code == kernel.Table {
		c.Entries, err = codebook.Entries(c.IndexBits(), c.Dims)
	}
	return c, err
}

func planAttention(s spec.Attention, keys, values *kernel.Format) *Attention {
	a := &Attention{KeyFormat: keys, ValueFormat: values}
	a.HeadDim, a.Group, a.PageTokens = s.HeadDim, s.Group, s.PageTokens
	a.Window, a.SoftCap, a.ScoreScale = s.Window, s.SoftCap, s.ScoreScale
	a.Keys, a.Values = keys.Name, values.Name
	a.Exact = layOutPage(s, Float(keys.ExactCode()), Float(values.ExactCode()))
	a.Cold = layOutPage(s, keys, values)
	a.Align = s.Align
	if s.AlignPow2 {
		a.Align = min(a.Exact.Bytes, a.Cold.Bytes)
	}
	a.Launch = planLaunch(a)
	a.name(s)
	// About 16 channels a lane, and as many in each.
	a.Sparse.SummaryLanes = min(a.HeadDim&-a.HeadDim/QuadChannels, 1<<bits.Len(uint(a.HeadDim/kernel.BlockChannels-1)))
	return a
}

// Float returns the format that stores plain 16-bit floats.
func Float(code kernel.Code) *kernel.Format {
	return &kernel.Format{Coding: kernel.Coding{Code: code, Bits: 16, Dims: 1, Scale: kernel.NoScale}}
}

// name calls each kernel after just what it is specialised on, so that entries
// share the kernels that would be equal.
func (a *Attention) name(s spec.Attention) {
	shape := strings.ReplaceAll(fmt.Sprintf("d%d_%s_%s_p%d", a.HeadDim, a.Keys, a.Values, a.PageTokens), ".", "p")
	a.Name = fmt.Sprintf("%s_g%d_a%d", shape, a.Group, a.Align)
	if s.AlignPow2 {
		// The exact page may be padded further than that alignment would.
		a.Name += "_pow2"
	}
	if a.Window != 0 || a.SoftCap != 0 || a.ScoreScale != 0 {
		a.Name += fmt.Sprintf("_w%d_c%g_s%g", a.Window, a.SoftCap, a.ScoreScale)
	}
	a.Append = fmt.Sprintf("append_d%d_%s%s_%s%s_p%d", a.HeadDim,
		a.KeyFormat.ExactCode(), rotationTag("r", a.KeyFormat, s.Keys.Seed),
		a.ValueFormat.ExactCode(), rotationTag("r", a.ValueFormat, s.Values.Seed), a.PageTokens)
	a.Encode, a.Restore, a.Prefill = "encode_"+shape, "restore_"+shape, "prefill_"+shape
	if a.Launch.Ring.Stages > 0 {
		a.HopperPrefill = "prefill90_" + shape
	}
	a.Decode = fmt.Sprintf("decode_%s_h%d", shape, a.Launch.HeadSets*SetHeads)
	a.Merge = fmt.Sprintf("merge_d%d%s", a.HeadDim, rotationTag("_r", a.ValueFormat, s.Values.Seed))
	keys := fmt.Sprintf("d%d_%s%s", a.HeadDim, a.KeyFormat.ExactCode(), rotationTag("r", a.KeyFormat, s.Keys.Seed))
	a.Sparse = kernel.Sparse{Summarise: fmt.Sprintf("summarise_%s_p%d", keys, a.PageTokens), Bound: "bound_" + keys, Shortlist: "shortlist"}
	if !a.KeyFormat.PerPage() && !a.ValueFormat.PerPage() {
		a.Sparse.Foresee, a.Sparse.Compare, a.Sparse.Compact = fmt.Sprintf("foresee_%s_p%d", keys, a.PageTokens), "compare", "compact"
	}
}

func rotationTag(prefix string, f *kernel.Format, seed uint32) string {
	if !f.Rotated() {
		return ""
	}
	return fmt.Sprint(prefix, seed)
}
