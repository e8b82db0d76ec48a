package pages

import "iter"

// Attended counts the tokens that the token at position sees, by the form in which
// it reads them. A window of zero hides none.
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

// Read counts the pages of each form that any of count tokens from position start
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
func (g Geometry) Held(tokens int) (held Counts) {
	for _, span := range g.Spans(tokens / g.PageTokens) {
		*held.Of(span.Pool) += max(0, span.End-span.First)
	}
	for _, pool := range g.Pools() {
		if TierOf(pool) == ExactPool && tokens%g.PageTokens > 0 {
			*held.Of(pool)++
		}
	}
	return held
}

// Growth returns the pages that a sequence of that many tokens takes for one more.
func (g Geometry) Growth(tokens int) (growth Counts) {
	for _, pool := range g.Pools() {
		first, end := g.Taken(pool, tokens, 1)
		*growth.Of(pool) = end - first
	}
	return growth
}

// Span is a sequence's pages First to End-1 in one pool. It is empty unless First is less than End.
type Span struct{ Pool, First, End int }

// MaxSpans allows for two in each exact pool, and one in each other.
const MaxSpans = MaxPools + 2

// Spans returns all that a sequence holds after some full pages, and so needs to go on
// from there. Each page more moves each span's ends on by one at most.
func (g Geometry) Spans(pages int) []Span {
	return g.appendSpans(make([]Span, 0, MaxSpans), pages) // inlined, this allocates nothing
}

func (g Geometry) appendSpans(spans []Span, pages int) []Span {
	for _, pool := range g.Pools() {
		sinkExit, exit := g.exits(pool)
		end := pages
		if tier := TierOf(pool); tier != ExactPool {
			end -= g.lag(tier)
		} else if g.SinkPages > 0 {
			spans = append(spans, Span{pool, max(0, pages+1-sinkExit), min(g.SinkPages, pages)})
		}
		spans = append(spans, Span{pool, max(g.SinkPages, pages+1-exit), end})
	}
	return spans
}

// PagesAt yields the pool and the number of each page in Spans.
func (g Geometry) PagesAt(pages int) iter.Seq2[int, int] {
	return func(yield func(pool, page int) bool) {
		for _, span := range g.Spans(pages) {
			for page := span.First; page < span.End; page++ {
				if !yield(span.Pool, page) {
					return
				}
			}
		}
	}
}

// Lasts reports whether a sequence holds a page in that pool to its end. In other pools, pages are young.
func (g Geometry) Lasts(pool, page int) bool {
	return !Slides(pool) && (pool == g.Tiers-1 || page < g.SinkPages)
}
