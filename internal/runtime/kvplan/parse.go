package kvplan

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/kerf/kerf/internal/textfile"
	"github.com/kerf/kerf/internal/yamlfile"
	"github.com/kerf/kerf/runtime/kernel"
)

// MaxBytes is the size of the largest plan file.
const MaxBytes = 256 << 10

// maxTokens bounds the sink, the recent window and each tier, so that the ages
// that they add up to stay below pages.Forever.
const maxTokens = 1 << 24

var schema = yamlfile.Schema{
	Noun:      "plan",
	Start:     "start with `version: 1`, then name formats for `keys:` and `values:`",
	Shorten:   "give layers and heads with the same formats one override",
	MaxScalar: 1024, MaxItems: 1024, MaxKeys: 8192,
}

// Load reads a plan file, and checks all that does not depend on a model or on kernels.
func Load(path string) (*File, error) { return load(path, nil) }

// load checks the names of formats too, unless lib is nil, so that one error has every problem.
func load(path string, lib *kernel.Library) (*File, error) {
	text, err := textfile.Read(path, MaxBytes)
	if err != nil {
		return nil, err
	}
	return parse(path, text, lib)
}

func parse(path string, text []byte, lib *kernel.Library) (*File, error) {
	var problems yamlfile.Problems
	root := schema.Parse(path, string(text), &problems)
	if root == nil {
		return nil, problems.Err()
	}
	if root.Kind != yamlfile.Mapping {
		problems.Add(root.At, "a plan must be a mapping, not "+root.Describe(), schema.Start)
		return nil, problems.Err()
	}
	if problems.OtherVersion(root, Version, "write `version: 1`, or upgrade Kerf") {
		return nil, problems.Err()
	}
	if root.Get("attention") != nil || root.Get("formats") != nil {
		problems.Add(root.At, "`attention` and `formats` belong in a spec, and --kv takes a plan",
			"run `kerfc build SPEC -o DIR`, then give --kernels DIR and name its formats")
		return nil, problems.Err()
	}
	f := readFile(&problems, root)
	f.path = path
	if f.check(&problems); lib != nil {
		f.checkFormats(&problems, lib)
	}
	if err := problems.Err(); err != nil {
		return nil, err
	}
	return f, nil
}

// section is a mapping of a plan.
type section struct {
	*yamlfile.Object
	at places
}

func readSection(problems *yamlfile.Problems, n *yamlfile.Node, what string, keys ...string) section {
	s := section{problems.Object(n, what, keys...), places{"": n.At}}
	for key, value := range s.Values {
		s.at[key] = value.At
	}
	return s
}

func readFile(problems *yamlfile.Problems, root *yamlfile.Node) *File {
	s := readSection(problems, root, "a plan", append([]string{"version"}, yamlfile.Keys[File]()...)...)
	s.Require("version", "start the file with `version: 1`")
	f := &File{
		Keys: s.format("keys"), Values: s.format("values"), Sink: s.tokens("sink"), Recent: s.tokens("recent"),
		PageTokens:  int(s.Whole("page_tokens", 0, pageTokensRemedy, func(v int64) bool { return validPageTokens(int(v)) })),
		Calibration: s.word("calibration", "name the file of moments that `kerf calibrate` wrote"),
		KeyMaps:     s.boolean("key_maps"),
		Select:      readSelect(problems, s.Values["select"]),
		Evict:       readEvict(problems, s.Values["evict"]),
		at:          s.at,
	}
	if isYAML(f.Calibration) {
		s.Refuse("calibration", "name the .safetensors file, as that plan does")
	}
	before := problems.Count()
	for _, n := range problems.Entries(s.Values["tiers"], "tiers") {
		t := readSection(problems, n, "a tier", "keys", "values", "tokens", "name")
		f.Tiers = append(f.Tiers, Tier{
			Name: t.word("name", "use a word, such as warm"), Keys: t.format("keys"), Values: t.format("values"), at: t.at,
			Tokens: t.count("tokens"),
		})
	}
	f.tiersMisread = problems.Count() > before || s.Misspelt("tiers")
	for _, n := range problems.Entries(s.Values["overrides"], "overrides") {
		before = problems.Count()
		o := readSection(problems, n, "an override", yamlfile.Keys[Override]()...)
		f.Overrides = append(f.Overrides, Override{
			Layers: o.ranges("layers"), Heads: o.ranges("heads"), Tier: o.word("tier", "use the name of a tier"),
			Keys: o.format("keys"), Values: o.format("values"), at: o.at, misread: problems.Count() > before,
		})
	}
	return f
}

func (s section) word(key, remedy string) string {
	n := s.Values[key]
	if n == nil {
		return ""
	}
	if n.Text == "" {
		s.Refuse(key, remedy)
	}
	return n.Text
}

func (s section) format(key string) string { return s.word(key, "name a format, such as vq4") }

func (s section) boolean(key string) *bool {
	n := s.Values[key]
	if n == nil {
		return nil
	}
	word := strings.ToLower(n.Text)
	if word != "true" && word != "false" {
		s.Refuse(key, "use true or false")
	}
	return new(word == "true")
}

func (s section) tokens(key string) *int {
	if s.Values[key] == nil {
		return nil
	}
	return new(int(s.Whole(key, 0, tokensRemedy(0), func(v int64) bool { return v >= 0 && v <= maxTokens })))
}

func tokensRemedy(least int) string {
	return fmt.Sprintf("use a whole number of tokens from %d to %d", least, maxTokens)
}

const rangesRemedy = "count from 0, and write a number, a rising range such as 4-7, or a list such as [0, 4-7]"

var rangeText = regexp.MustCompile(`^\s*(\d{1,9})(?:\s*-\s*(\d{1,9}))?\s*$`)

func (s section) ranges(key string) Ranges {
	n := s.Values[key]
	if n == nil {
		return nil
	}
	items := n.Items
	if n.Kind != yamlfile.List {
		items = []*yamlfile.Node{n}
	} else if len(items) == 0 {
		s.Add(n.At, key+" cannot be an empty list", "remove the key to choose all")
	}
	var set Ranges
	for _, item := range items {
		for text := range strings.SplitSeq(item.Text, ",") {
			r, ok := parseRange(text)
			if !ok {
				s.Add(item.At, fmt.Sprintf("%s cannot be %s", key, item.Describe()), rangesRemedy)
				return nil
			}
			set = append(set, r)
		}
		// Aliases could otherwise repeat one long list in every override.
		if len(set) > maxRanges {
			s.Add(n.At, fmt.Sprintf("%s has more than %d ranges", key, maxRanges), "join neighbours, as in 4-7")
			return nil
		}
	}
	return set
}

const maxRanges = 256

func parseRange(text string) (Range, bool) {
	match := rangeText.FindStringSubmatch(text)
	if match == nil {
		return Range{}, false
	}
	first, _ := strconv.Atoi(match[1])
	last, err := strconv.Atoi(match[2])
	if err != nil {
		last = first
	}
	return Range{first, last}, first <= last
}

func (s section) count(key string) int {
	return int(s.Whole(key, 0, tokensRemedy(1), func(v int64) bool { return v >= 1 && v <= maxTokens }))
}
