// Package check runs the kernels of a library on a device, and compares what
// they write with float64 references. The references follow the mathematics and
// the manifest, and share no code with the compiler.
package check

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/kerf/kerf/runtime/kernel"
)

// Options selects and sizes the checks. The zero value suits the simulator.
type Options struct {
	// Seed picks the attention checks' inputs and the order of their pages.
	Seed uint64
	// Long adds contexts and batches that are large enough to fill a real GPU.
	Long bool
	// PoolBytes, if set, is the least size of each page pool. The checks then
	// use the pages at its far end.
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
	book := ledger{}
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
	return book.results(lib.Kernels, options.wants), nil
}

// distinctEntries leaves out each entry that would repeat the checks of earlier ones.
func distinctEntries(lib *kernel.Library, options *Options) (entries []*kernel.Attention) {
	covered := map[string]bool{}
	for i := range lib.Attention {
		entry := &lib.Attention[i]
		settings := fmt.Sprint(entry.Align, entry.Window, entry.SoftCap, entry.ScoreScale)
		fresh := false
		for _, name := range entry.KernelNames() {
			fresh = fresh || options.wants(name) && !covered[name+settings]
			covered[name+settings] = true
		}
		if fresh {
			entries = append(entries, entry)
		}
	}
	return entries
}

// checkEntries checks an entry on each core, since a GPU mostly waits for the references.
func checkEntries(dev kernel.Device, lib *kernel.Library, options *Options, book ledger) error {
	shared, err := share(dev)
	if err != nil {
		return err
	}
	entries, workers := distinctEntries(lib, options), runtime.GOMAXPROCS(0)
	if _, ok := dev.(concurrentLoader); ok {
		shared.preload(lib, entries, workers)
	}
	if options.PoolBytes > 0 {
		workers = 1 // The pools may be most of the device.
	}
	var progress sync.Mutex
	books, errs := make([]ledger, len(entries)), make([]error, len(entries))
	inParallel(len(entries), workers, func(i int) {
		progress.Lock()
		options.announce("attention", entries[i].Name)
		progress.Unlock()
		books[i] = ledger{}
		if err := checkAttention(shared.watch(), lib, entries[i], options, books[i]); err != nil {
			errs[i] = fmt.Errorf("checking attention %s: %w", entries[i].Name, err)
		}
	})
	for _, own := range books {
		book.merge(own)
	}
	if err := cmp.Or(cmp.Or(errs...), dev.Free(shared.probe)); err != nil {
		return errors.Join(shared.fault, err)
	}
	return nil
}

// concurrentLoader is a device whose calls of Load may overlap each other.
type concurrentLoader interface{ LoadsConcurrently() }

// preload has the driver compile the entries' kernels side by side.
func (s *sharedDevice) preload(lib *kernel.Library, entries []*kernel.Attention, workers int) {
	var names []string
	for _, entry := range entries {
		names = append(names, entry.KernelNames()...)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	inParallel(len(names), workers, func(i int) {
		d := s.watch()
		d.unlocked = true
		// The entry that needs a kernel loads it again if this fails, and reports why.
		_, _ = lib.Load(d, names[i], lib.Kernel(names[i]).Params)
	})
}

func inParallel(count, workers int, do func(i int)) {
	var group sync.WaitGroup
	slots := make(chan struct{}, workers)
	for i := range count {
		slots <- struct{}{}
		group.Go(func() {
			defer func() { <-slots }()
			do(i)
		})
	}
	group.Wait()
}
