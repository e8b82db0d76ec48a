package kvplan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/yamlfile"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	maxPageTokens    = 128
	pageTokensRemedy = "use a multiple of 16 from 16 to 128"
)

func validPageTokens(tokens int) bool {
	return tokens > 0 && tokens <= maxPageTokens && tokens%kernel.TileTokens == 0
}

// check finds what is wrong with a plan for any model.
func (f *File) check(problems *yamlfile.Problems) {
	if f.PageTokens != 0 && !validPageTokens(f.PageTokens) {
		problems.Add(f.at.of("page_tokens"), fmt.Sprintf("a page cannot have %d tokens", f.PageTokens), pageTokensRemedy)
	}
	for _, tokens := range []*int{f.Sink, f.Recent} {
		if tokens != nil && (*tokens < 0 || *tokens > maxTokens) {
			problems.Add(f.at.of(""), fmt.Sprintf("%d tokens cannot be kept exact", *tokens), tokensRemedy(0))
		}
	}
	if len(f.Tiers) > pages.MaxTiers {
		problems.Add(f.Tiers[pages.MaxTiers].at.of(""), fmt.Sprintf("a plan has at most %d tiers", pages.MaxTiers),
			"remove one; the exact pages are set by `sink` and `recent`, and need no tier")
		return
	}
	var names []string
	for i, t := range f.Tiers {
		if names = append(names, t.Name); !f.tiersMisread {
			f.checkTier(problems, i)
		}
	}
	for _, o := range f.Overrides {
		if o.Keys == "" && o.Values == "" && !o.misread {
			problems.Add(o.at.of(""), "this override changes nothing", "give it `keys`, `values` or both")
		}
		if o.Tier != "" && f.tierNamed(o.Tier) < 0 && !f.tiersMisread {
			problems.Add(o.at.of("tier"), fmt.Sprintf("no tier is named %q", o.Tier),
				yamlfile.Suggest(o.Tier, names, "give that `name` to an entry of `tiers`"))
		}
	}
}

func (f *File) checkTier(problems *yamlfile.Problems, i int) {
	t, last := f.Tiers[i], i == len(f.Tiers)-1
	switch {
	case last && t.Tokens != 0:
		problems.Add(t.at.of("tokens"), "the last tier holds all older tokens", "remove its `tokens`, or add a tier after it")
	case !last && (t.Tokens < 1 || t.Tokens > maxTokens):
		problems.Add(t.at.of("tokens"), `a tier before the last needs "tokens"`, "say how many it holds, such as `tokens: 1024`")
	}
	if t.Name != "" && f.tierNamed(t.Name) != i {
		problems.Add(t.at.of("name"), fmt.Sprintf("an earlier tier is named %q too", t.Name), "rename one")
	}
}

func (f *File) tierNamed(name string) int {
	return slices.IndexFunc(f.Tiers, func(t Tier) bool { return t.Name == name })
}

func (f *File) checkFormats(problems *yamlfile.Problems, lib *kernel.Library) {
	check := func(keys, values string, at places) {
		checkFormat(problems, lib, keys, at.of("keys"))
		checkFormat(problems, lib, values, at.of("values"))
	}
	check(f.Keys, f.Values, f.at)
	for _, t := range f.Tiers {
		check(t.Keys, t.Values, t.at)
	}
	for _, o := range f.Overrides {
		check(o.Keys, o.Values, o.at)
	}
}

func checkFormat(problems *yamlfile.Problems, lib *kernel.Library, name string, at yamlfile.Position) {
	if name != "" && lib.Format(name) == nil {
		problems.Add(at, fmt.Sprintf("no format is named %q", name),
			nearestFormat(lib, name)+"give one of "+strings.Join(formatNames(lib), ", ")+", or --kernels with a folder that has it")
	}
}

// nearestFormat starts a remedy, or is empty if no name is close.
func nearestFormat(lib *kernel.Library, name string) string {
	if near, ok := yamlfile.Nearest(name, formatNames(lib)); ok {
		return fmt.Sprintf("the nearest is %q; ", near)
	}
	return ""
}

func formatNames(lib *kernel.Library) (known []string) {
	for _, format := range lib.Formats {
		if !slices.Contains(known, format.Name) {
			known = append(known, format.Name)
		}
	}
	return known
}
