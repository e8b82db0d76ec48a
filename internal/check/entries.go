package check

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/kerf/kerf/runtime/kernel"
)

// distinctEntries leaves out each entry that would repeat the checks of earlier ones.
func distinctEntries(lib *kernel.Library, options *Options) (entries []*kernel.Attention) {
	covered := map[string]bool{}
	for i := range lib.Attention {
		entry := &lib.Attention[i]
		settings := fmt.Sprint(entry.Align, entry.Exact.Bytes, entry.Cold.Bytes, entry.Window, entry.SoftCap, entry.ScoreScale)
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
