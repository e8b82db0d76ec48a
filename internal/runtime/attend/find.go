package attend

import (
	"fmt"

	"github.com/kerf/kerf/runtime/kernel"
)

// MissingError says that no kernel folder serves a model's shape and formats.
type MissingError struct {
	HeadDim, Group int
	Keys, Values   string
}

func (e *MissingError) Error() string {
	return fmt.Sprintf("no GPU kernel serves head dim %d with %s keys and %s values", e.HeadDim, e.Keys, e.Values)
}

// Find picks the entry to serve a model with. Any entry of the right head dim and
// formats serves any query group, so the first one built for this group wins, and
// then the one that wastes the least on it.
func Find(lib *kernel.Library, headDim, group int, keys, values string) (*kernel.Attention, error) {
	var best *kernel.Attention
	for i := range lib.Attention {
		a := &lib.Attention[i]
		if a.HeadDim != headDim || a.Keys != keys || a.Values != values {
			continue
		}
		if a.Group == group {
			return a, nil
		}
		if best == nil || fitsBetter(warpHeads(lib, a), warpHeads(lib, best), group) {
			best = a
		}
	}
	if best == nil {
		return nil, &MissingError{HeadDim: headDim, Group: group, Keys: keys, Values: values}
	}
	return best, nil
}

func warpHeads(lib *kernel.Library, a *kernel.Attention) int {
	return max(1, lib.Kernel(a.Decode).Constants["warp_heads"])
}

// fitsBetter prefers fewer readings of each page, and then fewer idle heads.
func fitsBetter(heads, other, group int) bool {
	if ceilDiv(group, heads) != ceilDiv(group, other) {
		return heads > other
	}
	return heads < other
}

func ceilDiv(x, y int) int { return (x + y - 1) / y }
