package paged

import (
	"fmt"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/runtime/kernel"
)

// kernels uses the shipped bindings, which launch a family's kernels from any folder.
type kernels struct {
	listDecode  generated.ListDecode
	listPrefill generated.ListPrefill
	copyPages   generated.CopyPages
	appendRows  generated.Append
	encode      generated.Encode
	decode      generated.Decode
	prefill     generated.Prefill
	merge       generated.Merge
}

func (k *kernels) load(dev kernel.Device, lib *kernel.Library, a *kernel.Attention) error {
	l := &loader{dev: dev, lib: lib}
	k.listDecode = load(l, generated.LoadListDecode, generated.NameListDecode)
	k.listPrefill = load(l, generated.LoadListPrefill, generated.NameListPrefill)
	k.copyPages = load(l, generated.LoadCopyPages, generated.NameCopyPages)
	k.appendRows = load(l, generated.LoadAppend, a.Append, "block_vectors")
	k.encode = load(l, generated.LoadEncode, a.Encode, "page_warps", "block_warps")
	k.decode = load(l, generated.LoadDecode, a.Decode, "warp_heads", "resident_blocks", "join_shift")
	k.prefill = load(l, generated.LoadPrefill, a.PrefillOn(&lib.Manifest, dev.Info()), "block_units", "slices")
	k.merge = load(l, generated.LoadMerge, a.Merge, "block_teams", "team_slots")
	return l.err
}

// loader stops at the first error.
type loader struct {
	dev kernel.Device
	lib *kernel.Library
	err error
}

// load returns the named kernel, which must have those positive constants.
func load[K any](l *loader, open func(kernel.Device, *kernel.Library, string) (K, error), name string, constants ...string) (k K) {
	if l.err == nil {
		k, l.err = open(l.dev, l.lib, name)
	}
	for _, constant := range constants {
		if l.err == nil && l.lib.Kernel(name).Constants[constant] <= 0 {
			l.err = fmt.Errorf("the manifest lacks %s of kernel %s; run `kerfc build` again", constant, name)
		}
	}
	return k
}
