package batch

import "github.com/kerf/kerf/internal/runtime/pages"

// makeRoom preempts until every running sequence can take one more token, after its pruning if
// any are due. If it is enough that the next victim sits this step out, it returns that one.
func (b *Batcher) makeRoom(prunes bool) (stalled *sequence) {
	for prunes || !b.roomy() {
		var demand pages.Counts
		for _, s := range b.running {
			demand = demand.Plus(b.demand(s))
		}
		free := b.allocator.Free()
		if free.Covers(demand) {
			return nil
		}
		if prunes && b.disown() {
			continue
		}
		victim := b.victim()
		switch {
		case victim == nil:
			if !b.unpin() {
				panic("batch: a sequence that fits alone has no room")
			}
		case free.Covers(demand.Minus(b.demand(victim))):
			return victim
		default:
			b.preempt(victim)
		}
	}
	return nil
}

// roomy reports whether each pool has a page for each running sequence.
func (b *Batcher) roomy() bool {
	for _, pool := range b.geometry.Pools() {
		if b.allocator.Pool(pool).Free() < len(b.running) {
			return false
		}
	}
	return true
}

// victim returns the latest sequence of the tenant that holds the most, and never the earliest of all.
func (b *Batcher) victim() (victim *sequence) {
	for _, s := range b.running[1:] {
		if victim == nil || s.tenant.pages() >= victim.tenant.pages() {
			victim = s
		}
	}
	return victim
}

// enforceQuota preempts the latest sequences of tenants that have grown past the quota.
func (b *Batcher) enforceQuota() {
	for i := len(b.running) - 1; i >= 0 && b.options.TenantQuota > 0; i-- {
		if s := b.running[i]; b.overQuota(s.tenant, 0) {
			b.preempt(s)
		}
	}
}

func (b *Batcher) overQuota(t *tenant, more int) bool {
	return b.options.TenantQuota > 0 && t.pages()+more > b.options.TenantQuota
}

// unpin gives up a pin, if there is one. It is the last resort, for a sequence that runs alone.
func (b *Batcher) unpin() bool { return b.cache != nil && b.cache.Unpin() }

func (b *Batcher) preempt(s *sequence) {
	b.stop(s)
	s.tenant.requeue(s)
	b.totals.Preemptions++
}
