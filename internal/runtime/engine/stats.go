package engine

import (
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/pages"
)

// ServiceStats is a service's state after its latest step.
type ServiceStats struct {
	// Running and Waiting count requests. Those that were preempted wait.
	Running, Waiting int
	// CacheUsage, from 0 to 1, is the share of the fullest pool that is in use. Pages that
	// are only cached count as free, since they give way at once.
	CacheUsage float64
	PageTokens int
	// Pages is the size of the pool that holds old tokens: the last tier's, or else the exact one.
	// HostPages is that of its counterpart in host memory.
	Pages, HostPages int
	// PagesInUse and PagesCached cover all pools of the device, and HostPagesCached those of the host.
	PagesInUse, PagesCached, HostPagesCached int
	// PagesPinned may be in use or cached.
	PagesPinned int

	// These only grow. The prefix cache's are in tokens.
	Preemptions, PrefixQueries, PrefixHits int64
	PromptTokens, GeneratedTokens          int64
	// Spills and Restores count the pages copied to the host and back.
	Spills, Restores int64

	// TokensByRank counts the generated tokens by the rank of the row that drew them. It
	// is nil for a model without trains, and has the checkpoint's ranks from the start.
	TokensByRank map[int]int64
	// Hot says that auto rows are held to the hot rank.
	Hot bool
	// RankPressure is the nats by which the latency budget has raised the thresholds.
	RankPressure float64

	// Resident has every format of the cache, by name or as KEYS/VALUES. Exact pages count as f16 or bf16.
	Resident map[string]Resident
}

// Resident is the bytes of a format's pages, in use or cached.
type Resident struct{ Device, Host int64 }

// tally is what the loop publishes. It is cheap to copy.
type tally struct {
	batcher batch.Stats
	// unscheduled counts the batcher's waiting requests that still have a place in the queue.
	unscheduled                   int
	promptTokens, generatedTokens int64
	rankPressure                  float64
}

func (s *Service) stats() ServiceStats {
	s.mu.Lock()
	t, queued := s.tally, s.queue.taken
	s.mu.Unlock()
	b, e, f := &t.batcher, s.engine, s.footprint
	stats := ServiceStats{
		Running: b.Running, Waiting: b.Waiting - t.unscheduled + queued,
		PageTokens: f.geometry.PageTokens, Pages: int(inPool(e.pools, f.geometry.Coldest())), HostPages: int(inPool(e.hostPools, f.geometry.Coldest())),
		PagesInUse: total(b.InUse), PagesCached: total(b.Cached), HostPagesCached: total(b.HostUsed),
		PagesPinned: total(b.Pinned), Spills: b.Spills, Restores: b.Restores,
		Preemptions: int64(b.Preemptions), PrefixQueries: b.PrefixQueries, PrefixHits: b.PrefixHits,
		PromptTokens: t.promptTokens, GeneratedTokens: t.generatedTokens, Resident: map[string]Resident{},
		TokensByRank: s.tokensByRank.byRank(e.model.Config.Shape.Ranks), RankPressure: t.rankPressure,
		Hot: e.pipeline.ranks != nil && e.pipeline.ranks.Heat.Hot(),
	}
	for _, share := range f.shares {
		stats.CacheUsage = max(stats.CacheUsage, float64(inPool(b.InUse, share.pool))/float64(max(1, inPool(e.pools, share.pool))))
		r := stats.Resident[share.format]
		r.Device += share.bytes * inPool(b.InUse.Plus(b.Cached), share.pool)
		r.Host += share.bytes * inPool(b.HostUsed, share.pool)
		stats.Resident[share.format] = r
	}
	return stats
}

func total(counts pages.Counts) (sum int) {
	for _, pool := range pages.AllPools() {
		sum += *counts.Of(pool)
	}
	return sum
}
