package kvplan

import (
	"maps"

	"github.com/kerf/kerf/internal/runtime/pages"
)

// Selecting returns a copy of the file with that budget for selection, or with no selection for zero.
func (f *File) Selecting(tokens int) *File {
	other := *f
	if other.Select = nil; tokens > 0 {
		other.Select = copyOf(f.Select)
		other.Select.Tokens, other.Select.Fraction, other.Select.at = tokens, 0, other.Select.at.withoutBudget()
	}
	return &other
}

// Evicting is the like for eviction.
func (f *File) Evicting(tokens int) *File {
	other := *f
	if other.Evict = nil; tokens > 0 {
		other.Evict = copyOf(f.Evict)
		other.Evict.Tokens, other.Evict.at = tokens, other.Evict.at.withoutBudget()
	}
	return &other
}

// By returns a copy of the file with another rule for its method.
func (f *File) By(rule pages.Rule) *File {
	other := *f
	if f.Select != nil {
		other.Select = copyOf(f.Select)
		other.Select.By = SelectRules[rule]
	}
	if f.Evict != nil {
		other.Evict = copyOf(f.Evict)
		other.Evict.By = EvictRules[rule]
	}
	return &other
}

func copyOf[T any](section *T) *T {
	if section == nil {
		return new(T)
	}
	return new(*section)
}

// withoutBudget is for a budget that is no longer at any place in the file.
func (p places) withoutBudget() places {
	rest := maps.Clone(p)
	delete(rest, "tokens")
	delete(rest, "")
	return rest
}
