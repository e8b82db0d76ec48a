package check

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/runtime/kernel"
)

// The two sides of a page.
const (
	keySide = iota
	valueSide
)

var sideNames = [2]string{"key", "value"}

// tableCodes is by side.
var tableCodes = [2]kernel.Code{kernel.F16, kernel.BF16}

// pageLayout is that of one pool's pages.
type pageLayout struct {
	bytes, tileBytes, tokens, headDim int
	sides                             [2]*sideLayout
}

// sideLayout reads and writes the keys or the values of a page.
type sideLayout struct {
	*pageLayout
	side   int
	format *kernel.Format
	parts  []*partLayout
	// basis is empty unless the page has its own.
	basis []*partLayout
}

// exactForm is the format of a side's exact pages.
func exactForm(f *kernel.Format) *kernel.Format {
	return &kernel.Format{Coding: *floatCoding(f.ExactCode())}
}

func floatCoding(code kernel.Code) *kernel.Coding {
	return &kernel.Coding{Code: code, Bits: halfBits, Dims: 1, Scale: kernel.NoScale}
}

func newPageLayout(page *kernel.Page, entry *kernel.Attention, keys, values *kernel.Format) (*pageLayout, error) {
	if page.Bytes < page.TileBytes*entry.PageTokens/kernel.TileTokens {
		return nil, fmt.Errorf("a page of %d bytes cannot hold its tiles", page.Bytes)
	}
	l := &pageLayout{bytes: page.Bytes, tileBytes: page.TileBytes, tokens: entry.PageTokens, headDim: entry.HeadDim}
	l.sides[keySide] = &sideLayout{pageLayout: l, side: keySide, format: keys}
	l.sides[valueSide] = &sideLayout{pageLayout: l, side: valueSide, format: values}
	return l, errors.Join(
		l.sides[keySide].addParts(page.Keys), l.sides[keySide].addBasis(page.Basis), l.sides[valueSide].addParts(page.Values))
}

func (s *sideLayout) addParts(parts []kernel.Part) error {
	stretches := s.format.Parts(s.headDim)
	if len(parts) != len(stretches) {
		return fmt.Errorf("the %ss are laid out in %d parts, not %d", sideNames[s.side], len(parts), len(stretches))
	}
	for i, stretch := range stretches {
		p, err := newPartLayout(&parts[i], stretch, s.side, s.tileBytes)
		if err != nil {
			return err
		}
		if p.Code == kernel.Table && (p.table < 0 || p.table+2*len(p.Entries) > s.bytes) {
			return fmt.Errorf("a table of the %ss lies outside the page", sideNames[s.side])
		}
		s.parts = append(s.parts, p)
	}
	return nil
}

func (s *sideLayout) addBasis(elements []kernel.Part) error {
	if s.format.Basis != kernel.PageBasis {
		return nil
	}
	if len(elements)*kernel.TileTokens != s.format.Rank {
		return fmt.Errorf("the basis is laid out for %d rows, not %d", len(elements)*kernel.TileTokens, s.format.Rank)
	}
	for i := range elements {
		p, err := newPartLayout(&elements[i], kernel.Stretch{Channels: s.headDim, Coding: floatCoding(kernel.F16)}, s.side, s.bytes)
		if err != nil {
			return fmt.Errorf("the basis: %w", err)
		}
		s.basis = append(s.basis, p)
	}
	return nil
}

// stretch is the channels of one token in one part, as they are stored.
type stretch struct {
	codes []uint16
	// spans has the scale and the offset of each span.
	spans [][2]float32
}

func (p *partLayout) blank() stretch {
	v := stretch{codes: make([]uint16, p.Channels/p.Dims), spans: make([][2]float32, p.Spans(p.Channels))}
	for i := range v.spans {
		v.spans[i][0] = 1
	}
	return v
}

func (p *partLayout) get(tile []byte, k int) stretch {
	v, numbers := p.blank(), p.SpanNumbers()
	for i, f := range p.codes[k] {
		v.codes[i] = f.get(tile)
	}
	for i, f := range p.numbers[k] {
		v.spans[i/numbers][i%numbers] = half.FromBF16(f.get(tile))
	}
	return v
}

func (p *partLayout) put(tile []byte, k int, v stretch) {
	numbers := p.SpanNumbers()
	for i, f := range p.codes[k] {
		f.put(tile, v.codes[i])
	}
	for i, f := range p.numbers[k] {
		f.put(tile, half.BF16(v.spans[i/numbers][i%numbers]))
	}
}

// entries returns the part's codebook, which for a Table is in the page.
func (p *partLayout) entries(page []byte) []float32 {
	if p.Code != kernel.Table {
		return p.Entries
	}
	table := make([]float32, len(p.Entries))
	for i := range table {
		table[i] = fromHalf(tableCodes[p.side], binary.LittleEndian.Uint16(page[p.table+2*i:]))
	}
	return table
}

func (p *partLayout) putTable(page []byte, table []float32) {
	for i, x := range table {
		binary.LittleEndian.PutUint16(page[p.table+2*i:], toHalf(tableCodes[p.side], float64(x)))
	}
}

// locate returns the tile that holds a token of a page, and its index there.
func (l *pageLayout) locate(page []byte, token int) (tile []byte, k int) {
	return page[token/kernel.TileTokens*l.tileBytes:], token % kernel.TileTokens
}

// basisRow returns the coefficient whose row is token k of an element of the basis.
func basisRow(element, k int) int { return 16*element + 4*(k%8/2) + 2*(k/8) + k%2 }

func (s *sideLayout) getBasis(page []byte) [][]float32 {
	rows := make([][]float32, len(s.basis)*kernel.TileTokens)
	for e, element := range s.basis {
		for k := range kernel.TileTokens {
			rows[basisRow(e, k)] = make([]float32, s.headDim)
			element.expand(rows[basisRow(e, k)], element.get(page, k), nil)
		}
	}
	return rows
}

func (s *sideLayout) putBasis(page []byte, rows [][]float32) {
	for e, element := range s.basis {
		for k := range kernel.TileTokens {
			element.put(page, k, element.encode(rows[basisRow(e, k)], nil))
		}
	}
}

// sideReader expands the tokens of one side of a page.
type sideReader struct {
	*sideLayout
	page []byte
	// codebooks is by part, and rows is the page's basis.
	codebooks, rows [][]float32
}

func (s *sideLayout) reader(page []byte) *sideReader {
	r := &sideReader{sideLayout: s, page: page, rows: s.getBasis(page)}
	for _, p := range s.parts {
		r.codebooks = append(r.codebooks, p.entries(page))
	}
	return r
}

// numbers returns what a token's codes stand for, and the length of the vector of
// their offsets. With a page basis they are coefficients.
func (r *sideReader) numbers(token int) (y []float32, offsets float64) {
	y = make([]float32, r.headDim)
	if len(r.rows) > 0 {
		y = y[:len(r.rows)]
	}
	tile, k := r.locate(r.page, token)
	for i, p := range r.parts {
		v := p.get(tile, k)
		p.expand(y[p.First:][:p.Channels], v, r.codebooks[i])
		offsets += p.offsetLength(v)
	}
	return y, offsets
}

// vectors returns the numbers of all the page's tokens.
func (r *sideReader) vectors() [][]float32 {
	all := make([][]float32, r.tokens)
	for token := range all {
		all[token], _ = r.numbers(token)
	}
	return all
}
