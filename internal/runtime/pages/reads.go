package pages

// Attended counts the tokens that the token at position sees, by the pool that it
// reads them from. A window of zero hides none.
func (g Geometry) Attended(position, window int) Counts {
	from := oldest(position, window)
	tokens := Counts{Exact: position + 1 - from}
	for tier := range g.Tiers {
		first, end := g.TierRange(tier, position)
		tokens.Cold[tier] = max(0, end*g.PageTokens-max(first*g.PageTokens, from))
		tokens.Exact -= tokens.Cold[tier]
	}
	return tokens
}

// Read counts the pages of each pool that any of count tokens from position start
// sees. A page that ages on the way is counted in each of its forms.
func (g Geometry) Read(start, count, window int) Counts {
	var read, counted Counts // counted: the page after the last one counted
	add := func(read, counted *int, first, end int) {
		if first = max(first, *counted); first < end {
			*read, *counted = *read+end-first, end
		}
	}
	// Of the tokens in one page, the first sees all that the others do.
	for position := start; position < start+count; position += g.PageTokens - position%g.PageTokens {
		from, own := oldest(position, window)/g.PageTokens, position/g.PageTokens
		for tier := range g.Tiers {
			first, end := g.TierRange(tier, position)
			add(&read.Cold[tier], &counted.Cold[tier], max(first, from), end)
		}
		first, end := g.ColdRange(position)
		add(&read.Exact, &counted.Exact, from, first)
		add(&read.Exact, &counted.Exact, max(end, from), own+1)
	}
	return read
}

func oldest(position, window int) int {
	if window == 0 {
		return 0
	}
	return max(0, position+1-window)
}

// Held returns the pages that a sequence of that many tokens keeps between steps.
func (g Geometry) Held(tokens int) Counts {
	first, end := g.ColdRange(tokens)
	held := Counts{Exact: g.PagesOf(tokens) - (end - first)}
	for tier := range g.Tiers {
		first, end := g.Filled(tier, 0, tokens)
		gone, goneEnd := g.Filled(tier+1, 0, tokens)
		held.Cold[tier] = end - first - (goneEnd - gone)
	}
	return held
}
