package pages

import (
	"errors"
	"fmt"
	"math"
)

// Sparsity is how a sequence does without some of its old tokens once its prompt is
// read. The zero value reads and keeps them all. It never has both methods.
type Sparsity struct {
	// SinkPages, and RecentPages before a token's own, are always read and kept.
	SinkPages, RecentPages int
	Select                 Selection
	Evict                  Eviction
}

// Rule says which of the old pages or tokens are preferred.
type Rule int32

// Scored is the method's own rule, and the others are baselines. The kernels know these numbers.
const (
	Scored Rule = iota
	Latest
	Random
)

// Selection bounds what a generated token reads, to the larger of Tokens and a Fraction of its context.
type Selection struct {
	Tokens   int
	Fraction float64
	Rule     Rule
}

// On reports whether there is a bound.
func (s Selection) On() bool { return s.Tokens > 0 || s.Fraction > 0 }

// Eviction prunes a sequence to Tokens at each position that is a multiple of Every.
// Both are whole pages.
type Eviction struct {
	Tokens, Every int
	Rule          Rule
}

// On reports whether there is a bound.
func (e Eviction) On() bool { return e.Tokens > 0 }

// Old returns the pages, first to end-1, that the token at position can do without.
// They lie in the coldest pool, and layers with a window have none.
func (s *Sparsity) Old(g Geometry, position int) (first, end int) {
	first, latest := s.spared(g)
	return first, max(first, position/g.PageTokens+1-latest)
}

// spared counts the pages at each end of a sequence that are never Old. The latest include the token's own.
func (s *Sparsity) spared(g Geometry) (sink, latest int) {
	if latest = s.RecentPages + 1; g.Tiers > 0 {
		latest = max(latest, g.Age(g.Tiers-1))
	}
	return max(s.SinkPages, g.SinkPages), latest
}

// Picks returns how many of the Old pages the token at position reads: what the other
// pages leave of the budget, and at least one. It is zero if the token reads them all.
func (s *Sparsity) Picks(g Geometry, position int) int {
	if !s.Select.On() {
		return 0
	}
	first, end := s.Old(g, position)
	budget := max(s.Select.Tokens, int(math.Ceil(s.Select.Fraction*float64(position+1))))
	others := g.PagesOf(position+1) - (end - first)
	if picks := max(g.PagesOf(budget)-others, 1); picks < end-first {
		return picks
	}
	return 0
}

// On reports whether there is a method.
func (s *Sparsity) On() bool { return s.Select.On() || s.Evict.On() }

// Least returns the smallest budget: the pages that are always read, and one more. Eviction
// must also leave windowed layers their window, clear of the sink.
func (s *Sparsity) Least(g Geometry) (tokens int) {
	sink, latest := s.spared(g)
	pages := sink + latest + 1
	if s.Evict.On() && g.Window > 0 {
		pages = max(pages, sink+g.Reach())
	}
	return pages * g.PageTokens
}

// Admits refuses another sparsity that a cache which was made for this one cannot run.
func (s *Sparsity) Admits(g Geometry, other *Sparsity) error {
	selects, evicts := other.Select, other.Evict
	switch least := other.Least(g); {
	case !other.On():
		return nil
	case selects.On() && !s.Select.On():
		return errors.New("pages are to be selected, and the plan has no `select`")
	case evicts.On() && !s.Evict.On():
		return errors.New("tokens are to be evicted, and the plan has no `evict`")
	case other.SinkPages != s.SinkPages || selects.On() && other.RecentPages != s.RecentPages:
		return fmt.Errorf("%d sink and %d recent pages are to be spared, and the plan spares %d and %d",
			other.SinkPages, other.RecentPages, s.SinkPages, s.RecentPages)
	case min(selects.Rule, evicts.Rule) < Scored || max(selects.Rule, evicts.Rule) > Random:
		return errors.New("the rule that chooses old pages or tokens is unknown")
	case !(selects.Fraction >= 0 && selects.Fraction <= 1):
		return fmt.Errorf("the fraction to select is %v; it must be from 0 to 1", selects.Fraction)
	case max(selects.Tokens, evicts.Tokens, evicts.Every) > Forever:
		return fmt.Errorf("a budget or an interval is above the limit of %d tokens", Forever)
	case evicts.On() && (evicts.Every <= 0 || evicts.Every%g.PageTokens != 0 || evicts.Tokens%g.PageTokens != 0):
		return fmt.Errorf("pruning to %d tokens every %d is not in whole pages of %d", evicts.Tokens, evicts.Every, g.PageTokens)
	case evicts.On() && evicts.Tokens < least:
		return fmt.Errorf("a budget of %d tokens is too small to evict to; the least is %d", evicts.Tokens, least)
	}
	return nil
}
