// Package paged builds the kernels that let another host drive attention from block tables,
// slot mappings and sequence lengths on the device, as vLLM keeps them. They serve every shape.
//
// A block is a cold page. A sequence's exact pages are its ring: sink_pages pages, and then
// recent_pages + 1 that later pages take in turn. A chunk of prefill needs more exact pages
// than that, so it works in a chunk pool, and pages are copied from the ring and back.
//
// None of these kernels starts early, so each waits for all before it. Attention kernels read
// their lists before they wait, so one of the copies must run between a list kernel and them.
package paged

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

const (
	threads = 256
	// none stands for no page.
	none = -1
)

// Build returns the kernels and their names.
func Build() (names []string, kernels []*ir.Kernel, err error) {
	return tile.BuildAll(buildListDecode, buildListPrefill, buildCopyPages, buildWidenHeads)
}

// each shares out the indices from first to end-1 among the block's threads.
func each(b *tile.Builder, name string, first, end any, body func(tile.Val)) {
	b.For(name, b.Thread().Add(first), end, threads, body)
}

// storeRecord writes element index of a list of 8-word records.
func storeRecord(list, index tile.Val, words ...tile.Val) {
	address := list.At(index, 32)
	address.Store(0, words[:4]...)
	address.Store(16, words[4:]...)
}
