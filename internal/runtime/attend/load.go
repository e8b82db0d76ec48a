package attend

import (
	"fmt"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/runtime/kernel"
)

// loader loads each kernel once, however many entries name it. It stops at the first error.
type loader struct {
	dev    kernel.Device
	lib    *kernel.Library
	loaded map[string]any
	err    error
}

// load returns the named kernel, which must have those positive constants.
func load[K any](l *loader, open func(kernel.Device, *kernel.Library, string) (K, error), name string, constants ...string) K {
	k, found := l.loaded[name].(K)
	if found || l.err != nil {
		return k
	}
	if k, l.err = open(l.dev, l.lib, name); l.err != nil {
		return k
	}
	for _, constant := range constants {
		if l.lib.Kernel(name).Constants[constant] <= 0 {
			l.err = fmt.Errorf("the manifest lacks %s of kernel %s; run `kerfc build` again", constant, name)
		}
	}
	l.loaded[name] = k
	return k
}

// loadStack loads the kernels that a stack launches in a cache with that many cold tiers.
func (l *loader) loadStack(s *stack, coldTiers int) error {
	s.appendRows = load(l, generated.LoadAppend, s.coldest().Append, "block_vectors")
	s.merge = load(l, generated.LoadMerge, s.coldest().Merge, "block_teams", "team_slots")
	for i := range s.tiers {
		t := &s.tiers[i]
		t.decode = load(l, generated.LoadDecode, t.entry.Decode, "warp_heads", "resident_blocks", "join_shift")
		t.prefill = load(l, generated.LoadPrefill, t.entry.Prefill, "block_units", "slices")
		if i < coldTiers {
			t.encode = load(l, generated.LoadEncode, t.entry.Encode, "page_warps", "block_warps")
		}
		if i+1 < coldTiers {
			t.restore = load(l, generated.LoadRestore, t.entry.Restore, "page_warps", "block_warps")
		}
	}
	return l.err
}
