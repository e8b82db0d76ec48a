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
}

// NewPool returns a pool of size free pages.
func NewPool(size int) *Pool {
	p := &Pool{references: make([]int32, size), free: make([]int32, size)}
	for i := range p.free {
		p.free[i] = int32(size - 1 - i)
	}
	return p
}

// Free returns the number of pages that nobody holds.
func (p *Pool) Free() int { return len(p.free) }

// Alloc returns a page with one reference, or ErrExhausted.
func (p *Pool) Alloc() (int32, error) {
	if len(p.free) == 0 {
		return None, ErrExhausted
	}
	return p.take(), nil
}

func (p *Pool) take() int32 {
	last := len(p.free) - 1
	page := p.free[last]
	p.free = p.free[:last]
	p.references[page] = 1
	return page
}

// Retain adds a reference to a page. It panics if the page is free.
func (p *Pool) Retain(page int32) {
	p.mustBeHeld(page)
	p.references[page]++
}

// Release drops a reference, and frees the page with the last. It panics if the
// page is free: going on would hand one page to two sequences.
func (p *Pool) Release(page int32) {
	p.mustBeHeld(page)
	p.references[page]--
	if p.references[page] == 0 {
		p.free = append(p.free, page)
	}
}

func (p *Pool) mustBeHeld(page int32) {
	if p.references[page] == 0 {
		panic(fmt.Sprintf("pages: page %d is already free", page))
	}
}
