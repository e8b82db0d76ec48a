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
	// Seed picks the inputs of the attention, sampler and chain checks, and the order of pages.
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
	if err := checkDecoders(dev, lib, &options, book); err != nil {
		return nil, err
	}
	if err := checkTrains(dev, lib, &options, book); err != nil {
		return nil, err
	}
	if err := checkFamilies(dev, lib, &options, book); err != nil {
		return nil, err
	}
	book.skipUnfit(lib.Kernels, device)
	return book.results(lib.Kernels, options.wants), nil
}

func checkDecoders(dev kernel.Device, lib *kernel.Library, options *Options, book ledger) error {
	for i := range lib.Decoders {
		decoder := &lib.Decoders[i]
		if !slices.ContainsFunc(slices.Collect(maps.Values(decoder.Kernels)), options.wants) {
			continue
		}
		options.announce("decoder", decoder.Weights)
		results, err := Dense(dev, lib, decoder)
		if err != nil {
			return fmt.Errorf("checking the %s decoder: %w", decoder.Weights, err)
		}
		book.addAll(results)
	}
	return nil
}

// checkFamilies checks the kernels that belong to no one entry.
func checkFamilies(dev kernel.Device, lib *kernel.Library, options *Options, book ledger) error {
	for _, family := range []struct {
		name    string
		kernels []string
		check   func(kernel.Device, *kernel.Library, Options) ([]Result, error)
	}{
		{"work lists", lib.Paged, Paged},
		{"sampler", lib.Sampler, Sampler},
		{"low-rank pairs", lib.Pairs, Pairs},
		{"experts", lib.Experts, Experts},
	} {
		if !slices.ContainsFunc(family.kernels, options.wants) {
			continue
		}
		options.announce("the", family.name)
		results, err := family.check(dev, lib, *options)
		if err != nil {
			return fmt.Errorf("checking the %s: %w", family.name, err)
		}
		book.addAll(results)
	}
	return nil
}
