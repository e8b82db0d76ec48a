package pages

import (
	"errors"
	"fmt"
)

// ErrExhausted reports that a pool has too few free pages.
var ErrExhausted = errors.New("the KV cache has no free page")

// Pool hands out page indexes and counts the references to each. It takes a
// new index, the lowest, only when no used one is free, so a lazily mapped pool
// touches no more memory than its peak use.
type Pool struct {
	references []int32
	free       []int32 // a stack
	keeper     Keeper
	kept       int
}

// Keeper holds on to pages that have no references, until the pool needs them.
type Keeper interface {
	// Keep is offered each page that loses its last reference.
	Keep(page int32) bool
	// Knows reports whether it would keep a page.
	Knows(page int32) bool
	// Evictable returns how many kept pages it would give up.
	Evictable() int
	// Evict gives up at least one of them, through Reclaim.
	Evict()
}

// kept stands for the references of a page that only the keeper has.
const kept = -1

// SetKeeper gives the pool a keeper.
func (p *Pool) SetKeeper(k Keeper) { p.keeper = k }

// NewPool returns a pool of size free pages.
func NewPool(size int) *Pool {
	p := &Pool{references: make([]int32, size), free: make([]int32, size)}
	for i := range p.free {
		p.free[i] = int32(size - 1 - i)
	}
	return p
}

// Free returns the number of pages to be had, those that the keeper would give up included.
func (p *Pool) Free() int {
	if p.keeper == nil {
		return len(p.free)
	}
	return len(p.free) + p.keeper.Evictable()
}

// InUse returns the number of pages with references.
func (p *Pool) InUse() int { return len(p.references) - len(p.free) - p.kept }

// Kept returns the number of pages that only the keeper has.
func (p *Pool) Kept() int { return p.kept }

// IsKept reports whether a page is one of those.
func (p *Pool) IsKept(page int32) bool { return p.references[page] == kept }

// Alloc returns a page with one reference, or ErrExhausted.
func (p *Pool) Alloc() (int32, error) {
	if p.Free() == 0 {
		return None, ErrExhausted
	}
	return p.take(), nil
}

func (p *Pool) take() int32 {
	if len(p.free) == 0 {
		p.keeper.Evict()
	}
	last := len(p.free) - 1
	page := p.free[last]
	p.free = p.free[:last]
	p.references[page] = 1
	return page
}

// Retain adds a reference to a page, which may be a kept one. It panics if the page is free.
func (p *Pool) Retain(page int32) {
	if p.IsKept(page) {
		p.references[page] = 1
		p.kept--
		return
	}
	p.mustBeHeld(page)
	p.references[page]++
}

// Release drops a reference. With the last, the page is kept or freed. It panics if
// there is none: going on would hand one page to two sequences.
func (p *Pool) Release(page int32) {
	p.mustBeHeld(page)
	p.references[page]--
	switch {
	case p.references[page] > 0:
	case p.keeper != nil && p.keeper.Keep(page):
		p.references[page] = kept
		p.kept++
	default:
		p.free = append(p.free, page)
	}
}

// Reclaim frees a kept page. It panics for any other.
func (p *Pool) Reclaim(page int32) {
	if !p.IsKept(page) {
		panic(fmt.Sprintf("pages: page %d is not a kept one", page))
	}
	p.references[page] = 0
	p.kept--
	p.free = append(p.free, page)
}

func (p *Pool) mustBeHeld(page int32) {
	if p.references[page] <= 0 {
		panic(fmt.Sprintf("pages: page %d is already free", page))
	}
}

// Sole reports whether a page has one reference.
func (p *Pool) Sole(page int32) bool { return p.references[page] == 1 }

// Owns reports whether a page has one reference and is unknown to the keeper, so that it may be rewritten.
func (p *Pool) Owns(page int32) bool {
	return p.Sole(page) && (p.keeper == nil || !p.keeper.Knows(page))
}
