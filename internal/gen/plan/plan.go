// Package plan turns a spec into layouts, codebooks and launch shapes. They are
// computed here alone; kernels and the runtime only read them.
package plan

import (
	"fmt"
	"strings"

	"github.com/kerf/kerf/internal/gen/codebook"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

// Plan is all that the kernels of a spec are built from.
type Plan struct {
	Formats   []kernel.Format
	Attention []*Attention
}

// Attention is a manifest entry, with what only the compiler needs.
type Attention struct {
	kernel.Attention
	KeyFormat, ValueFormat *kernel.Format
	// KeyLookup and ValueLookup are nil for a side that is not compressed.
	KeyLookup, ValueLookup *Lookup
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
	return p, nil
}

func planFormat(f spec.Format) (*kernel.Format, error) {
	format := &kernel.Format{Name: f.Name, Code: kernel.Code(f.Code), Bits: f.Bits, Dims: f.Dims}
	if f.Transform == "hadamard" {
		format.Signs = codebook.Signs(f.Seed)
	}
	var err error
	if format.Compressed() {
		format.Entries, err = codebook.Entries(format.IndexBits(), f.Dims)
	}
	return format, err
}

func planAttention(s spec.Attention, keys, values *kernel.Format) *Attention {
	a := &Attention{KeyFormat: keys, ValueFormat: values}
	a.HeadDim, a.Group, a.PageTokens = s.HeadDim, s.Group, s.PageTokens
	a.Keys, a.Values = keys.Name, values.Name
	a.Exact = layOutPage(s, exactForm(keys), exactForm(values))
	if keys.Compressed() || values.Compressed() {
		cold := layOutPage(s, keys, values)
		a.Cold = &cold
	}
	a.Align = s.Align
	if s.AlignPow2 {
		a.Align = a.Bulk().Bytes
	}
	// Queries are f16, so keys expand to f16. Probabilities are multiplied by
	// the value scales, and only bf16 has the range for that.
	a.KeyLookup, a.ValueLookup = planLookup(keys, kernel.F16), planLookup(values, kernel.BF16)
	a.Launch = planLaunch(a)
	a.name(s)
	return a
}

func exactForm(f *kernel.Format) *kernel.Format {
	return &kernel.Format{Code: f.ExactCode(), Bits: 16}
}

// Bulk returns the layout of most of a long sequence's pages.
func (a *Attention) Bulk() *kernel.Page {
	if a.Cold != nil {
		return a.Cold
	}
	return &a.Exact
}

// name calls each kernel after just what it is specialised on, so that entries
// share the kernels that would be equal.
func (a *Attention) name(s spec.Attention) {
	shape := strings.ReplaceAll(fmt.Sprintf("d%d_%s_%s_p%d", a.HeadDim, a.Keys, a.Values, a.PageTokens), ".", "p")
	a.Name = fmt.Sprintf("%s_g%d_a%d", shape, a.Group, a.Align)
	a.Append = fmt.Sprintf("append_d%d_%s%s_%s%s_p%d", a.HeadDim,
		a.Exact.Keys.Code, rotationTag("r", s.Keys), a.Exact.Values.Code, rotationTag("r", s.Values), a.PageTokens)
	a.Decode = fmt.Sprintf("decode_%s_h%d", shape, a.Launch.HeadSets*SetHeads)
	a.Prefill = "prefill_" + shape
	a.Merge = fmt.Sprintf("merge_d%d%s", a.HeadDim, rotationTag("_r", s.Values))
	if a.Cold != nil {
		a.Encode = "encode_" + shape
	}
}

func rotationTag(prefix string, f spec.Format) string {
	if f.Transform != "hadamard" {
		return ""
	}
	return fmt.Sprint(prefix, f.Seed)
}
