package engine

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/runtime/vmem"
)

const (
	// snapshotShare is the part of the memory, as one in so many, that a cache with young pages sets aside for snapshots.
	snapshotShare = 16
	// cpuShare is likewise the part of the free memory that a prefix cache on the CPU gets unasked. In time it touches all that it has.
	cpuShare = 4
	// prefixTokens is the run of old tokens that is expected for each snapshot.
	prefixTokens = 512
	// maxCachedPages keeps the books small when the pages are tiny.
	maxCachedPages = 1 << 20
)

// poolBytes is the most that the options let the pools take, of the bytes that are free.
func (e *Engine) poolBytes(budget pages.Budget) int64 {
	o, g, free := &e.model.options, e.model.Plan.Geometry, budget.Bytes
	if e.gpu == nil {
		if free -= o.HostCache; o.PrefixCache && o.KVMemory == 0 {
			free = min(free, max(free/cpuShare, g.Price(budget, budget.Context)))
		}
	}
	return max(0, min(cmp.Or(o.KVMemory, free), free))
}

// divideForPrefixes is Geometry.Divide with room for snapshots, and with the memory that
// running sequences cannot use given to cached ones. The longest sequence comes first.
func divideForPrefixes(g pages.Geometry, budget pages.Budget) pages.Counts {
	var snapshots pages.Counts
	if g.YoungAge() > 0 {
		one := cachedPrefix(g)
		*one.Of(g.Tiers - 1) = 0
		snapshots = scaled(one, budget, min(budget.Bytes/snapshotShare, budget.Bytes-g.Price(budget, budget.Context)))
		budget.Bytes -= budget.Cost(snapshots)
	}
	pools := g.Divide(budget)
	return pools.Plus(snapshots).Plus(scaled(cachedPrefix(g), budget, budget.Bytes-budget.Cost(pools)))
}

// cachedPrefix is the pages of a typical one: its old tokens, and a snapshot of the young ones.
func cachedPrefix(g pages.Geometry) pages.Counts {
	if g.YoungAge() == 0 {
		return pages.Counts{Exact: 1}
	}
	return g.Held((g.SinkPages + g.YoungAge() + g.PagesOf(prefixTokens)) * g.PageTokens)
}

// scaled returns the pools, in the proportions of a mix, that bytes pay for.
func scaled(mix pages.Counts, budget pages.Budget, bytes int64) (pools pages.Counts) {
	if bytes <= 0 || total(mix) == 0 {
		return pools
	}
	bytes = min(bytes, budget.Cost(mix)*int64(maxCachedPages/total(mix)))
	for _, pool := range pages.AllPools() {
		*pools.Of(pool) = int(bytes * inPool(mix, pool) / budget.Cost(mix))
	}
	return pools
}

// checkHostCache refuses more than the machine can give. Pinned memory cannot be swapped out, so a tenth is left.
func (o *Options) checkHostCache() error {
	switch {
	case o.HostCache == 0:
		return nil
	case o.HostCache < 0:
		return fmt.Errorf("--host-cache is %d; it must not be negative", o.HostCache)
	case !o.PrefixCache:
		return errors.New("--host-cache holds pages of the prefix cache, which is off")
	}
	available, err := vmem.Available()
	if spare := (available - available/10) / int64(max(1, o.Parallel.Data)); err == nil && o.HostCache > spare {
		return fmt.Errorf("--host-cache is %s, and the machine has %s to spare", size(o.HostCache), size(spare))
	}
	return err
}

func (e *Engine) reserveHost(budget pages.Budget) error {
	bytes, g := e.model.options.HostCache, e.model.Plan.Geometry
	if bytes == 0 {
		return nil
	}
	if least := budget.Cost(cachedPrefix(g)); bytes < least {
		return fmt.Errorf("--host-cache is %s; with this model and --kv it must be at least %s", size(bytes), size(least))
	}
	spiller, ok := e.backend.(backend.Spiller)
	if !ok {
		return fmt.Errorf("--host-cache: %w", errors.ErrUnsupported)
	}
	e.hostPools = scaled(cachedPrefix(g), budget, bytes)
	if err := spiller.ReserveHost(e.hostPools); err != nil {
		return fmt.Errorf("--host-cache: %w", err)
	}
	return nil
}

func (e *Engine) batchOptions() (batch.Options, error) {
	m := e.model
	options := batch.Options{PrefixCache: m.options.PrefixCache, HostPages: e.hostPools, TenantQuota: m.options.TenantQuota, Adapter: e.defaultAdapter}
	options.Ranks = batch.Ranks{Top: m.Config.Shape.TopRank(), Prompt: m.Ranks.PromptRank, Default: m.Ranks.Rank, Ladder: m.Ranks.Rungs()}
	options.Sparsity = m.Plan.Sparsity
	if !options.PrefixCache {
		return options, nil
	}
	// The pages end with the process, so the checkpoint's name and commit stand for its bytes.
	parts := []any{m.source, m.options.RandomWeights, m.Config.Shape, m.WeightFormat, m.Plan.Geometry, m.Library.Formats}
	for _, heads := range m.Plan.Heads {
		for _, head := range heads {
			parts = append(parts, fmt.Sprint(head.Tiers), head.Map)
		}
	}
	digest := sha256.New()
	encoder := json.NewEncoder(digest)
	for _, part := range parts {
		if err := encoder.Encode(part); err != nil {
			return options, fmt.Errorf("naming the model for the prefix cache: %w", err)
		}
	}
	options.Identity = digest.Sum(nil)
	return options, nil
}
