package kvplan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/yamlfile"
)

// Select has each generated token read only some of the old pages.
type Select struct {
	// Tokens is the most that a token reads, with the sink and the recent pages.
	Tokens int `yaml:"tokens,omitempty" jsonschema:"minimum=1,maximum=16777216"`
	// Fraction is that budget as a share of the context. With both, the larger holds.
	Fraction float64 `yaml:"fraction,omitempty" jsonschema:"exclusiveMinimum=0,maximum=1"`
	// DenseLayers read every page.
	DenseLayers Ranges `yaml:"dense_layers,omitempty,flow"`
	// By is bounds, or one of the baselines: recent or random.
	By string `yaml:"by,omitempty"`

	at places
}

// Evict has each sequence keep only some of its old tokens.
type Evict struct {
	// Tokens is what a pruning leaves, with the sink and the recent pages.
	Tokens int `yaml:"tokens" jsonschema:"minimum=1,maximum=16777216"`
	// Every is the number of steps between prunings.
	Every int `yaml:"every,omitempty" jsonschema:"minimum=1,maximum=16777216,default=128"`
	// Recent is how many of the latest tokens are always kept. The default is half of the budget.
	Recent *int `yaml:"recent,omitempty" jsonschema:"minimum=0,maximum=16777216"`
	// By is centres, or one of the baselines: recent or random.
	By string `yaml:"by,omitempty"`

	at places
}

const defaultEvery = 128

// SelectRules and EvictRules name each pages.Rule.
var (
	SelectRules = []string{pages.Scored: "bounds", pages.Latest: "recent", pages.Random: "random"}
	EvictRules  = []string{pages.Scored: "centres", pages.Latest: "recent", pages.Random: "random"}
)

// ruleNamed takes no name for the method's own rule.
func ruleNamed(name string, names []string) pages.Rule {
	return max(pages.Scored, pages.Rule(slices.Index(names, name)))
}

func readSelect(problems *yamlfile.Problems, n *yamlfile.Node) *Select {
	if n == nil {
		return nil
	}
	s := readSection(problems, n, "select", yamlfile.Keys[Select]()...)
	read := &Select{Tokens: s.count("tokens"), By: s.Choice("by", "", SelectRules...), at: s.at}
	// Here an empty list is none, as no list is. In an override it could mean none or all.
	if dense := s.Values["dense_layers"]; dense != nil && (dense.Kind != yamlfile.List || len(dense.Items) > 0) {
		read.DenseLayers = s.ranges("dense_layers")
	}
	if fraction := s.Values["fraction"]; fraction == nil {
		s.Require("tokens", "give `tokens`, `fraction` or both")
	} else if read.Fraction, _ = fraction.Number(); !(read.Fraction > 0 && read.Fraction <= 1) {
		s.Refuse("fraction", "use a number above 0 and up to 1, such as 0.125")
	}
	return read
}

func readEvict(problems *yamlfile.Problems, n *yamlfile.Node) *Evict {
	if n == nil {
		return nil
	}
	s := readSection(problems, n, "evict", yamlfile.Keys[Evict]()...)
	s.Require("tokens", "say how many to keep, such as `tokens: 2048`")
	return &Evict{Tokens: s.count("tokens"), Every: s.count("every"), Recent: s.tokens("recent"), By: s.Choice("by", "", EvictRules...), at: s.at}
}

// sparsity resolves `select` and `evict`. The sink and the recent window count even in the exact cache.
func (r *resolver) sparsity(plan *Plan) {
	f, g := r.file, plan.Geometry
	if f.Select == nil && f.Evict == nil {
		return
	}
	spared := f.geometry(g.PageTokens)
	plan.Sparsity = pages.Sparsity{SinkPages: spared.SinkPages, RecentPages: spared.RecentPages}
	switch {
	case f.Select != nil && f.Evict != nil:
		r.Add(f.Evict.at.of(""), "a plan cannot both select pages and evict tokens", "remove one; eviction already bounds what is read")
	case f.Select != nil:
		r.selection(plan, f.Select)
	default:
		r.eviction(plan, f.Evict)
	}
}

func (r *resolver) selection(plan *Plan, s *Select) {
	plan.Sparsity.Select = pages.Selection{Tokens: s.Tokens, Fraction: s.Fraction, Rule: ruleNamed(s.By, SelectRules)}
	if s.Fraction == 0 {
		r.checkBudget(plan, "select", s.Tokens, s.at)
	}
	r.checkLayers(s.DenseLayers, s.at.of("dense_layers"))
	for layer, heads := range plan.Heads {
		for i := range heads {
			heads[i].Selects = r.layers[layer].Window == 0 && (len(s.DenseLayers) == 0 || !s.DenseLayers.selects(layer))
		}
	}
	// Such a plan would save nothing, and still keep its answers out of the prefix cache.
	if r.Err() == nil && !slices.ContainsFunc(plan.Heads, func(heads []Head) bool { return heads[0].Selects }) {
		r.Add(s.at.of(""), "every layer has a sliding window or is one of `dense_layers`, so none would select pages", "remove `select` or --select")
	}
}

func (r *resolver) eviction(plan *Plan, e *Evict) {
	g := plan.Geometry
	whole := func(tokens int) int { return g.PagesOf(tokens) * g.PageTokens }
	plan.Sparsity.Evict = pages.Eviction{Tokens: whole(e.Tokens), Every: whole(cmp.Or(e.Every, defaultEvery)), Rule: ruleNamed(e.By, EvictRules)}
	// Scores alone drop too many of the latest tokens, and lose to a plain window.
	recent := (g.PagesOf(e.Tokens) - plan.Sparsity.SinkPages - 1) / 2
	if e.Recent != nil {
		recent = g.PagesOf(*e.Recent)
	}
	plan.Sparsity.RecentPages = max(plan.Sparsity.RecentPages, recent)
	r.checkBudget(plan, "evict", e.Tokens, e.at)
	r.checkWindows(plan, e)
	for layer, heads := range r.heads {
		for i := 0; i < len(heads) && r.layers[layer].Window == 0; i++ {
			if f := plan.Heads[layer][i].Coldest().SharedByPage(); f != nil {
				r.Add(e.at.of(""), fmt.Sprintf("format %s has a table or a basis in each page, so its tokens cannot be evicted", f.Name),
					"give the last tier another format, or use `select`")
				return
			}
		}
	}
}

// checkWindows refuses an eviction that would have to cut into a sliding window.
func (r *resolver) checkWindows(plan *Plan, e *Evict) {
	switch g := withWindows(plan.Geometry, r.layers); {
	case g.AllSlide:
		r.Add(e.at.of(""), "every layer has a sliding window, so there are no old tokens to evict", "remove `evict`; the windows already bound the cache")
	case r.Err() == nil && plan.Sparsity.Evict.Tokens < plan.Sparsity.Least(g):
		r.Add(e.at.of("tokens"), fmt.Sprintf("evict has a budget of %d tokens, which does not cover the sink and the sliding window of %d", e.Tokens, g.Window),
			fmt.Sprintf("use at least %d", plan.Sparsity.Least(g)))
	}
}

// checkBudget refuses a budget that the pages which are always read use up. The plan has no windows yet.
func (r *resolver) checkBudget(plan *Plan, method string, tokens int, at places) {
	g := plan.Geometry
	if least := plan.Sparsity.Least(g); g.PagesOf(tokens)*g.PageTokens < least {
		spared := "the sink and the recent pages"
		if g.Tiers > 1 {
			spared = "the sink, the recent pages and the tiers before the last"
		}
		r.Add(at.of("tokens"), fmt.Sprintf("%s has a budget of %d tokens, which %s use up", method, tokens, spared),
			fmt.Sprintf("use at least %d", least))
	}
}
