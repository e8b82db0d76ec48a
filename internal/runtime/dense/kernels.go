// Package dense launches the kernels of a decoder step other than attention,
// and puts weights on the device in the order that they read.
package dense

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/loading"
	"github.com/kerf/kerf/runtime/kernel"
)

// Multiple is what the length of a row of activations must be a multiple of.
const Multiple = 8

// Padded returns the length of a row of activations that holds n values.
func Padded(n int) int { return intmath.RoundUp(n, Multiple) }

// Kernels is the loaded kernels of one weight format. Its methods only launch,
// so a graph can capture them, and they allocate nothing.
type Kernels struct {
	multiprocessors int
	embed           generated.Embed
	norm            generated.RMSNorm
	sum             generated.SumSplits
	mix             generated.Mix
	limit           generated.CapLogits
	gate            generated.GateInputs
	// tilings is ordered by rows.
	tilings []tiling
	scheme  schemeKernels
}

var errNoMatmul = errors.New("the manifest lists no matmul that this GPU can run; run `kerfc build` again")

// Find returns the kernels' names for a weight format. Formats of equal width share their kernels.
func Find(lib *kernel.Library, weights string, bits int) (*kernel.Decoder, error) {
	for i := range lib.Decoders {
		if lib.Decoders[i].Bits == bits && lib.Decoders[i].Scheme == "" {
			return &lib.Decoders[i], nil
		}
	}
	return nil, fmt.Errorf("no kernel folder has the matmuls for %s weights; build them with `kerfc build`", weights)
}

// Load prepares the kernels that steps of up to maxRows rows need.
func Load(dev kernel.Device, lib *kernel.Library, decoder *kernel.Decoder, maxRows int) (*Kernels, error) {
	l := &loader{dev: dev, lib: lib, decoder: decoder}
	if decoder.Scheme != "" {
		return loadSchemeAlone(l, maxRows)
	}
	k := &Kernels{
		multiprocessors: dev.Info().Multiprocessors,
		embed:           load(l, generated.LoadEmbed, "embed", "tile_channels"),
		norm:            load(l, generated.LoadRMSNorm, "norm"),
		sum:             load(l, generated.LoadSumSplits, "sum", "tile_outputs"),
		mix:             load(l, generated.LoadMix, "mix"),
		limit:           load(l, generated.LoadCapLogits, "cap", "tile_columns"),
		gate:            load(l, generated.LoadGateInputs, "gate", "tile_columns"),
		tilings:         loadTilings(l, maxRows),
	}
	if l.err == nil && len(k.tilings) == 0 {
		l.err = errNoMatmul
	}
	if l.err != nil {
		return nil, l.err
	}
	return k, nil
}

// loader keeps the first error of a run of loads.
type loader struct {
	dev     kernel.Device
	lib     *kernel.Library
	decoder *kernel.Decoder
	err     error
}

// load prepares the kernel that has a role. The launcher will use the named constants.
func load[K any](l *loader, bind loading.Binding[K], role string, constants ...string) (k K) {
	if l.err != nil {
		return k
	}
	entry := l.lib.Kernel(l.decoder.Kernels[role])
	if entry == nil {
		l.err = fmt.Errorf("the manifest lists no %s kernel for %s weights; run `kerfc build` again", role, l.decoder.Weights)
		return k
	}
	return loading.Kernel(&l.err, l.dev, l.lib, bind, entry.Name, constants...)
}

// Embedding is the lookup that starts a step.
type Embedding struct {
	// Out is the residual stream, f32 [Rows][Table.Inputs].
	Out kernel.Ptr
	// Table has 16-bit weights.
	Table Matrix
	// Tokens is i32 [Rows]: a token id, or -1-i for the token that starts record i of Drawn.
	Tokens, Drawn    kernel.Ptr
	Rows, DrawnBytes int
	// Scale, unless zero, multiplies the embeddings. Next is optional.
	Scale float32
	Next  Normed
}

// Embed launches a lookup.
func (k *Kernels) Embed(e Embedding) error {
	grid := kernel.Grid{X: e.Rows, Y: intmath.CeilDiv(e.Table.Inputs, k.embed.Constants["tile_channels"])}
	return k.embed.Launch(grid, generated.EmbedArgs{
		Out: e.Out, Gains: e.Next.Gains.Data, Normed: e.Next.Values, Squares: e.Next.Squares, Table: e.Table.Data,
		Tokens: e.Tokens, Drawn: e.Drawn, DrawnBytes: int32(e.DrawnBytes), Hidden: int32(e.Table.Inputs),
		Scale: cmp.Or(e.Scale, 1), Norms: flagsOf(e.Next.Values != 0),
	})
}

// Norm writes rows of x, f32, to out as bf16 after an RMS norm. Unless picks
// is zero, it holds the row of x for each row of out.
func (k *Kernels) Norm(out, x kernel.Ptr, gains Gains, eps float32, picks kernel.Ptr, rows int) error {
	args := generated.RMSNormArgs{Out: out, X: x, Gains: gains.Data, Picks: picks, Hidden: int32(gains.Channels), Eps: eps}
	if picks != 0 {
		args.Picked = 1
	}
	return k.norm.Launch(kernel.Grid{X: rows}, args)
}
