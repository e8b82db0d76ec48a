package vec

import "golang.org/x/sys/cpu"

// Native returns the fastest loops that this processor runs.
func Native() Ops {
	if cpu.X86.HasAVX2 && cpu.X86.HasFMA && hasF16C() {
		return avx2{}
	}
	return Portable{}
}

// avx2 checks bounds and deals with edges around the generated leaves.
type avx2 struct{}

const (
	lanes     = 8
	cacheLine = 64
	// A projection leaf covers quads of weight rows for up to projectRows inputs.
	quad           = 4
	projectRows    = 3
	accumulateRows = 6
	// Up to fewRows inputs wait on memory for much of the time, and stay in the
	// cache themselves, so they take the weights in strips.
	fewRows    = 24
	stripQuads = 4
	// leadBytes is how far beyond the next quad a pass fetches for itself.
	leadBytes = 1024
)

type (
	projectLeaf    func(out *float32, outStride int, x *float32, xStride int, w *byte, wStride, quads, steps, lead, pace int)
	streamLeaf     func(out, x *float32, w *byte, wStride, count, lines, steps int)
	accumulateLeaf func(c *float32, cStride int, a *float32, aStride int, b, next *byte, bStride, depth, blocks int)
)

var projectLeaves = [...][projectRows]projectLeaf{
	F32:  {projectF32x1, projectF32x2, projectF32x3},
	F16:  {projectF16x1, projectF16x2, projectF16x3},
	BF16: {projectBF16x1, projectBF16x2, projectBF16x3},
}

var streamLeaves = [...]streamLeaf{F32: streamF32, F16: streamF16, BF16: streamBF16}

var accumulateLeaves = [...][accumulateRows]accumulateLeaf{
	F32:  {accumulateF32x1, accumulateF32x2, accumulateF32x3, accumulateF32x4, accumulateF32x5, accumulateF32x6},
	F16:  {accumulateF16x1, accumulateF16x2, accumulateF16x3, accumulateF16x4, accumulateF16x5, accumulateF16x6},
	BF16: {accumulateBF16x1, accumulateBF16x2, accumulateBF16x3, accumulateBF16x4, accumulateBF16x5, accumulateBF16x6},
}

// corner returns the grid's address, and panics unless it holds rows by width values.
func (g Grid) corner(rows, width int) *float32 {
	_ = g.Data[(rows-1)*g.Stride+width-1]
	return &g.Data[0]
}

// fetch is how a leaf prefetches: from lead bytes past its first weight, moving
// on by pace bytes for each eight columns.
type fetch struct{ lead, pace int }

func (avx2) Project(out, x Grid, rows int, w Matrix) {
	if w.Rows < quad || w.Cols < lanes {
		projectSmall(out, x, rows, w)
		return
	}
	quads := w.Rows / quad
	strip := quads
	if rows > projectRows && rows <= fewRows {
		strip = stripQuads
	}
	if rows == 1 {
		projectStreams(out, x, w)
	} else {
		for q := 0; q < quads; q += strip {
			projectStrip(out, x, rows, w, q*quad, min(strip, quads-q))
		}
	}
	if w.Rows%quad != 0 {
		// The last quad overlaps its neighbour, and writes the same bits there.
		projectStrip(out, x, rows, w, w.Rows-quad, 1)
	}
	projectTail(out, x, rows, w)
}

// projectStreams covers the whole quads of a matrix for one input.
func projectStreams(out, x Grid, w Matrix) {
	count, stride, steps, lineSteps := w.Rows/quad, w.Cols*w.DType.Size(), w.Cols/lanes, cacheLine/(lanes*w.DType.Size())
	streamLeaves[w.DType](out.corner(1, quad*count), x.corner(1, w.Cols), &w.Data[:quad*count*stride][0],
		stride, count, steps/lineSteps, steps%lineSteps)
}

// projectStrip passes every block of inputs over some quads of weights. The
// first pass over a matrix fetches just ahead of itself. Later ones share the
// fetching of the next strip, so that memory works while they compute.
func projectStrip(out, x Grid, rows int, w Matrix, first, quads int) {
	stride, stepBytes := w.Cols*w.DType.Size(), quad*lanes*w.DType.Size()
	weights := w.Data[first*stride:][:quads*quad*stride]
	passes := (rows + projectRows - 1) / projectRows
	for pass := range passes {
		var f fetch
		switch {
		case pass == 0 && first == 0:
			f = fetch{quad*stride + leadBytes, stepBytes}
		case rows <= fewRows:
			f = fetch{len(weights) + pass*len(weights)/passes, (stepBytes + passes - 1) / passes}
		}
		t := pass * projectRows
		count := min(projectRows, rows-t)
		projectLeaves[w.DType][count-1](out.At(t, first).corner(count, quads*quad), 4*out.Stride,
			x.At(t, 0).corner(count, w.Cols), 4*x.Stride, &weights[0], stride, quads, w.Cols/lanes, f.lead, f.pace)
	}
}

// projectSmall serves matrices below the size of a register block, in the same
// order of summation: with a stride of zero, a quad is one row four times.
func projectSmall(out, x Grid, rows int, w Matrix) {
	stride, steps := w.Cols*w.DType.Size(), w.Cols/lanes
	for t := range rows {
		for n := range w.Rows {
			var sums [quad]float32
			input, weights := &x.Row(t, w.Cols)[0], &w.Data[n*stride:][:stride][0]
			// Direct calls keep sums on the stack.
			switch {
			case steps == 0:
			case w.DType == F32:
				projectF32x1(&sums[0], 0, input, 0, weights, 0, 1, steps, 0, 0)
			case w.DType == F16:
				projectF16x1(&sums[0], 0, input, 0, weights, 0, 1, steps, 0, 0)
			default:
				projectBF16x1(&sums[0], 0, input, 0, weights, 0, 1, steps, 0, 0)
			}
			out.Data[t*out.Stride+n] = sums[0]
		}
	}
	projectTail(out, x, rows, w)
}

// projectTail adds the columns that do not fill a register.
func projectTail(out, x Grid, rows int, w Matrix) {
	var buffer [lanes]float32
	tail := buffer[:w.Cols%lanes]
	if len(tail) == 0 {
		return
	}
	first := w.Cols - len(tail)
	for n := range w.Rows {
		Widen(tail, w.Data[(n*w.Cols+first)*w.DType.Size():], w.DType)
		for t := range rows {
			out.Data[t*out.Stride+n] += Dot(tail, x.Data[t*x.Stride+first:])
		}
	}
}

func (avx2) Accumulate(c, a Grid, rows int, b *Panel) {
	stride, width := b.rowBytes(), Pad(b.Width)
	data := &b.Data[:(b.Depth-1)*stride+b.Width*b.DType.Size()][0]
	next := data
	if len(b.Next) > 0 {
		next = &b.Next[0]
	}
	for r := 0; r < rows; r += accumulateRows {
		count := min(accumulateRows, rows-r)
		accumulateLeaves[b.DType][count-1](c.At(r, 0).corner(count, width), 4*c.Stride,
			a.At(r, 0).corner(count, b.Depth), 4*a.Stride, data, next, stride, b.Depth, width/Block)
	}
}

var widenLeaves = [...]func(dst *float32, src *byte, steps int){F32: widenF32, F16: widenF16, BF16: widenBF16}

func (avx2) Widen(dst []float32, src []byte, dtype DType) {
	whole := len(dst) / lanes * lanes
	if whole > 0 {
		widenLeaves[dtype](&dst[0], &src[:whole*dtype.Size()][0], whole/lanes)
	}
	Widen(dst[whole:], src[whole*dtype.Size():], dtype)
}

func (avx2) Rescale(dst, src Grid, width int, scales, offsets []byte) {
	rescale(dst.corner(Block, width), 4*dst.Stride, src.corner(Block, width), 4*src.Stride,
		width/Block, &scales[:2*Block][0], &offsets[:2*Block][0])
}

// bitLayout has three vectors that spread eight indices over the lanes: the two
// bytes that each lane takes, its shift, and the mask.
type bitLayout [3][lanes]uint32

var bitLayouts = func() (layouts [9]bitLayout) {
	for bits := range layouts {
		for lane := range lanes {
			l, first := &layouts[bits], uint32(lane*bits)
			l[0][lane], l[1][lane], l[2][lane] = first/8|(first/8+1)<<8, first%8, 1<<bits-1
		}
	}
	return layouts
}()

// bitString returns the address of packed, and panics unless it holds count indices and the slack.
func bitString(packed []byte, count, bits int) *byte { return &packed[:count*bits/8+BitSlack][0] }

func (avx2) Integers(dst []float32, packed []byte, bits int) {
	_ = dst[Block-1]
	middle := float32(int(1) << (bits - 1))
	unpackIntegers(&dst[0], bitString(packed, len(dst), bits), bits, len(dst)/Block, &bitLayouts[bits][0][0], &middle)
}

func (avx2) Lookup(dst []float32, packed []byte, bits int, entries []float32) {
	if 1<<bits > Block {
		Portable{}.Lookup(dst, packed, bits, entries)
		return
	}
	_, _ = dst[Block-1], entries[Block-1]
	unpackEntries(&dst[0], bitString(packed, len(dst), bits), bits, len(dst)/Block, &bitLayouts[bits][0][0], &entries[0])
}

func (avx2) E4M3(dst []float32, packed []byte) {
	_ = dst[Block-1]
	gain := float32(e4m3Gain)
	unpackE4M3(&dst[0], &packed[:len(dst)][0], len(dst)/Block, &gain)
}

// e4m3Gain undoes the way in which unpackE4M3 reads a code.
const e4m3Gain = 256

func (avx2) Levels(dst []float32, codes []byte, dtype DType, scale float32) {
	whole, gain := len(dst)/Block*Block, e4m3Gain*scale
	switch {
	case whole == 0:
	case dtype == Int8:
		unpackInt8(&dst[0], &codes[:whole][0], whole/Block, &scale)
	default:
		unpackE4M3(&dst[0], &codes[:whole][0], whole/Block, &gain)
	}
	Portable{}.Levels(dst[whole:], codes[whole:], dtype, scale)
}

func (avx2) Transpose(dst, src []float32, width int) {
	size := Block * Pad(width)
	transpose(&dst[:size][0], &src[:size][0], 4*width, (width+quad-1)/quad)
}

func (avx2) Exponentiate(x []float32) (peak, sum float32) {
	_ = x[Block-1]
	return exponentiate(&x[0], len(x)/Block)
}

func (avx2) SoftCap(x []float32, limit float32) {
	_ = x[Block-1]
	softCap(&x[0], len(x)/lanes, limit, 2/limit)
}

func (avx2) Gate(gate, up []float32) {
	_ = gate[Block-1]
	gateSiLU(&gate[0], &up[:len(gate)][0], len(gate)/lanes)
}

func (avx2) GateGELU(gate, up []float32) {
	_ = gate[Block-1]
	gateGELU(&gate[0], &up[:len(gate)][0], len(gate)/lanes, geluLinear, geluCubic)
}

func (avx2) Nearest(indices *[Block]int32, points, entries []float32, dims int) {
	_, _ = points[dims*Block-1], entries[dims-1]
	switch dims {
	case 1:
		nearest1(&indices[0], &points[0], &entries[0], len(entries))
	case 2:
		nearest2(&indices[0], &points[0], &entries[0], len(entries)/2)
	default:
		nearest4(&indices[0], &points[0], &entries[0], len(entries)/4)
	}
}
