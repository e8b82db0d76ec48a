package attend

import (
	"fmt"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/runtime/loading"
	"github.com/kerf/kerf/runtime/kernel"
)

// loader loads each kernel once, however many entries name it. It stops at the first error.
type loader struct {
	dev    kernel.Device
	lib    *kernel.Library
	loaded map[string]any
	// sequences is the most that a step has.
	sequences int
	err       error
}

// bulkSequences is the smallest batch whose decode gains more from a large L1, which
// holds its loads in flight, than from running beside the kernels before and after it.
const bulkSequences = 8

// withL1 is a device that loads every kernel with kernel.Kernel.WantsL1.
type withL1 struct{ kernel.Device }

func (d withL1) Load(k *kernel.Kernel, image []byte) (kernel.Function, error) {
	own := *k
	own.WantsL1 = true
	return d.Device.Load(&own, image)
}

// bulkDecode is decode with a large L1.
type bulkDecode struct{ generated.Decode }

func loadBulkDecode(dev kernel.Device, lib *kernel.Library, name string) (bulkDecode, error) {
	k, err := generated.LoadDecode(withL1{dev}, lib, name)
	return bulkDecode{k}, err
}

// loadDecodes loads the forms of decode that a tier uses. A block that fills a
// multiprocessor has no neighbours to lose.
func (l *loader) loadDecodes(t *tier) {
	constants := []string{"warp_heads", "resident_blocks", "join_shift"}
	fills := l.lib.Kernel(t.entry.Decode).Constants["resident_blocks"] == 1
	if fills || l.sequences >= bulkSequences {
		t.bulkDecode = load(l, loadBulkDecode, t.entry.Decode, constants...).Decode
	}
	if t.decode = t.bulkDecode; !fills {
		t.decode = load(l, generated.LoadDecode, t.entry.Decode, constants...)
	}
}

// load returns the named kernel, which must have those positive constants.
func load[K any](l *loader, open loading.Binding[K], name string, constants ...string) K {
	key := fmt.Sprintf("%s as %T", name, *new(K))
	k, found := l.loaded[key].(K)
	if !found {
		k = loading.Kernel(&l.err, l.dev, l.lib, open, name, constants...)
		l.loaded[key] = k
	}
	return k
}

// loadStack loads the kernels that a stack launches in a cache with that many cold tiers.
func (l *loader) loadStack(s *stack, coldTiers int, evicts bool) error {
	s.appendRows = load(l, generated.LoadAppend, s.coldest().Append, "block_vectors")
	s.merge = load(l, generated.LoadMerge, s.coldest().Merge, "block_teams", "team_slots")
	for i := range s.tiers {
		t := &s.tiers[i]
		l.loadDecodes(t)
		t.prefill = load(l, generated.LoadPrefill, t.entry.PrefillOn(&l.lib.Manifest, l.dev.Info()), "block_units", "slices")
		if i < coldTiers {
			t.encode = load(l, generated.LoadEncode, t.entry.Encode, "page_warps", "block_warps")
		}
		if i+1 < coldTiers || i < coldTiers && evicts {
			t.restore = load(l, generated.LoadRestore, t.entry.Restore, "page_warps", "block_warps")
		}
	}
	l.loadSparse(s, evicts)
	return l.err
}
