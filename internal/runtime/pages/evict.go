package pages

import "slices"

// Peak returns the most tokens that a sequence has pages for on its way from a prompt to a length.
// What a pruning drops is held until its step, which computes a token, is done.
func (e Eviction) Peak(prompt, tokens int) int {
	if !e.On() {
		return tokens
	}
	return min(tokens, max(prompt, e.Tokens+e.Every)+1)
}

// Next returns the first position from a given one before which a sequence is pruned,
// if it has dropped so many tokens until then.
func (e Eviction) Next(g Geometry, prompt, dropped, position int) int {
	position = max(position, dropped+e.Tokens+g.PageTokens)
	if position <= prompt {
		return prompt
	}
	return (position + e.Every - 1) / e.Every * e.Every
}

// Unowned counts the pages of the coldest pool that Prune would replace.
func (a *Allocator) Unowned(pages []int32) (count int) {
	pool := a.Pool(a.geometry.Coldest())
	for _, page := range pages {
		if !pool.Owns(page) {
			count++
		}
	}
	return count
}

// Prune closes a trimmed table up, so that kept pages stand for those from first to end-1, and returns
// these. They must all be in the coldest pool, which needs room for the Unowned ones among the
// first kept. The references of the pages that leave the table pass to the caller; see Drop.
func (a *Allocator) Prune(t *Table, first, end, kept int) []int32 {
	coldest, gone := a.geometry.Coldest(), end-first-kept
	for _, pool := range a.inUse {
		from := first // a window may reach the later ones
		if pool == coldest {
			from += kept
		}
		*t.of(pool) = slices.Delete(*t.of(pool), from, from+gone)
	}
	t.tokens -= gone * a.geometry.PageTokens
	t.trimmed = t.tokens
	to, pool := t.Of(coldest)[first:][:kept], a.Pool(coldest)
	for i, page := range to {
		if !pool.Owns(page) {
			to[i] = pool.take()
		}
	}
	return to
}

// Drop releases the pages that a Prune took out of a table, once nothing is to read them.
func (a *Allocator) Drop(from, to []int32) {
	pool := a.Pool(a.geometry.Coldest())
	for i, page := range slices.Backward(from) {
		if i >= len(to) || to[i] != page {
			pool.Release(page)
		}
	}
}
