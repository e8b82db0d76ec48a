package batch

import (
	"cmp"

	"github.com/kerf/kerf/internal/runtime/pages"
)

// Options are what a batcher does beyond batching. The zero value is none of it.
type Options struct {
	// PrefixCache keeps full pages, for later requests that start with the same tokens.
	PrefixCache bool
	// Identity is a digest of all else that decides a page's content: model, weights and plan.
	Identity []byte
	// HostPages is the slots in host memory that each pool's evicted pages spill to.
	HostPages pages.Counts
	// TenantQuota, unless zero, is the most pages that one tenant's running sequences
	// hold. A page counts once, however many of them share it and in however many forms.
	TenantQuota int
	Ranks       Ranks
	Sparsity    pages.Sparsity
	// Adapter, if set, is for the requests that have none.
	Adapter Adapter
}

// Stats is a batcher's state, and its totals since it was made.
type Stats struct {
	Running, Waiting int
	// Running sequences hold InUse, and the prefix cache alone holds Cached. Pinned pages may be in either.
	InUse, Cached, Pinned pages.Counts
	// HostUsed counts the host's slots that hold a page.
	HostUsed pages.Counts
	// PrefixQueries is the prompt tokens that were looked up, and PrefixHits those that were found.
	PrefixQueries, PrefixHits int64
	// Spills and Restores count the pages copied to the host and back.
	Spills, Restores int64
	Preemptions      int
}

// withDefaults gives a request the rank, the adapter and the sparsity that it leaves open.
func (b *Batcher) withDefaults(r Request) Request {
	r.Rank = cmp.Or(r.Rank, b.options.Ranks.Default, b.options.Ranks.Top)
	if r.Adapter == nil {
		r.Adapter = b.options.Adapter
	}
	r.Sparsity = r.sparsityOr(&b.options.Sparsity)
	return r
}
