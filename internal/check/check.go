// Package check runs the kernels of a library on a device, and compares what
// they write with float64 references. The references follow the mathematics and
// the manifest, and share no code with the compiler.
package check

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/kerf/kerf/runtime/kernel"
)

// Options selects and sizes the checks. The zero value suits the simulator.
type Options struct {
	// Seed picks the inputs of the attention and chain checks, and the order of pages.
	Seed uint64
	// Long adds contexts and batches that are large enough to fill a real GPU.
	Long bool
	// PoolBytes, if set, is the least size of each page pool; more than two pools
	// share twice that. The checks then use the pages at their far ends.
	PoolBytes int64
	// Only keeps the kernels whose names contain it.
	Only string
	// Progress, if set, gets a line as each manifest entry starts.
	Progress io.Writer
}

func (o *Options) wants(name string) bool { return name != "" && strings.Contains(name, o.Only) }

func (o *Options) announce(kind, name string) {
	if o.Progress != nil {
		_, _ = fmt.Fprintf(o.Progress, "checking %s %s\n", kind, name)
	}
}

// Run returns a result for each kernel, in the manifest's order. A kernel that
// faults or is wrong is a failed result; an error means that checks could not
// be set up.
func Run(dev kernel.Device, lib *kernel.Library, options Options) ([]Result, error) {
	if options.Only != "" && !slices.ContainsFunc(lib.Kernels, func(k kernel.Kernel) bool { return options.wants(k.Name) }) {
		return nil, fmt.Errorf("no kernel has %q in its name", options.Only)
	}
	book, device := ledger{}, dev.Info()
	if err := checkEntries(dev, lib, &options, book); err != nil {
		return nil, err
	}
	for i := range lib.Decoders {
		decoder := &lib.Decoders[i]
		if !slices.ContainsFunc(slices.Collect(maps.Values(decoder.Kernels)), options.wants) {
			continue
		}
		options.announce("decoder", decoder.Weights)
		results, err := Dense(dev, lib, decoder)
		if err != nil {
			return nil, fmt.Errorf("checking the %s decoder: %w", decoder.Weights, err)
		}
		for _, r := range results {
			book.add(r)
		}
	}
	if slices.ContainsFunc(lib.Sampler, options.wants) {
		options.announce("the", "sampler")
		results, err := Sampler(dev, lib, options)
		if err != nil {
			return nil, fmt.Errorf("checking the sampler: %w", err)
		}
		for _, r := range results {
			book.add(r)
		}
	}
	if err := checkTrains(dev, lib, &options, book); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(lib.Pairs, options.wants) {
		options.announce("the", "low-rank pairs")
		results, err := Pairs(dev, lib, options)
		if err != nil {
			return nil, fmt.Errorf("checking the low-rank pairs: %w", err)
		}
		for _, r := range results {
			book.add(r)
		}
	}
	if slices.ContainsFunc(lib.Experts, options.wants) {
		options.announce("the", "experts")
		results, err := Experts(dev, lib, options)
		if err != nil {
			return nil, fmt.Errorf("checking the experts: %w", err)
		}
		for _, r := range results {
			book.add(r)
		}
	}
	book.skipUnfit(lib.Kernels, device)
	return book.results(lib.Kernels, options.wants), nil
}
