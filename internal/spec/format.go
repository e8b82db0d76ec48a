package spec

import (
	"fmt"
	"math"
	"regexp"
	"strings"

	"github.com/kerf/kerf/internal/yamlfile"
)

const (
	defaultSeed = 1
	maxPageRank = 32
)

// FormatName matches the names of formats. They reach generated source and file names.
var FormatName = regexp.MustCompile(`^[a-z][a-z0-9_.]{0,31}$`)

// identifier returns a format's name as kernel names spell it.
func identifier(name string) string { return strings.ReplaceAll(name, ".", "p") }

// definition is a format and where it comes from.
type definition struct {
	Format
	at      yamlfile.Position
	builtIn bool
}

func (d *definition) origin() string {
	if d.builtIn {
		return "built in"
	}
	return "defined at " + d.at.String()
}

func (r *reader) readFormats(section *yamlfile.Node, builtIn bool) {
	if section == nil {
		return
	}
	if section.Kind != yamlfile.Mapping && section.Kind != yamlfile.Empty {
		r.Add(section.At, "formats must be a mapping, and this is "+section.Describe(), "write each as `name: {code: …}`")
	}
	for _, f := range section.Fields {
		if !FormatName.MatchString(f.Key) {
			r.Add(f.At, fmt.Sprintf("%q cannot name a format", f.Key), "use up to 32 of a-z, 0-9, _ and ., starting with a letter")
		}
		r.define(&definition{Format: r.readFormat(f), at: f.At, builtIn: builtIn})
	}
}

// define records even a faulty format, so that its uses add no further problems.
func (r *reader) define(d *definition) {
	id := identifier(d.Name)
	switch old := r.formats[id]; {
	case old == nil:
		r.formats[id] = d
		r.spec.Formats = append(r.spec.Formats, d.Format)
	case old.Name != d.Name:
		r.Add(d.at, fmt.Sprintf("formats %q and %q (%s) are both %q in kernel names", d.Name, old.Name, old.origin(), id), "rename this one")
	case old.Format != d.Format:
		r.Add(d.at, fmt.Sprintf("format %q is already %s, with other settings", d.Name, old.origin()), "rename this one")
	}
}

func (r *reader) readFormat(entry yamlfile.Field) Format {
	o := r.object(entry.Value, "a format", yamlfile.Keys[FormatEntry]()...)
	f := Format{
		Name:      entry.Key,
		Coding:    readCoding(o),
		Transform: o.Choice("transform", "none", "none", "hadamard"),
		Seed: uint32(o.Whole("seed", defaultSeed, "use a whole number from 0 to 4294967295",
			func(v int64) bool { return v >= 0 && v <= math.MaxUint32 })),
	}
	if seed := o.Values["seed"]; seed != nil && f.Transform == "none" && !o.Misspelt("transform") {
		o.Add(seed.At, "seed has no effect without a transform", "add `transform: hadamard`, or remove seed")
	}
	readBasis(o, &f)
	if n := o.Values["outliers"]; n != nil {
		readOutliers(r.object(n, "outliers", yamlfile.Keys[OutliersEntry]()...), &f)
	}
	if o.Values["basis"] != nil || o.Values["outliers"] != nil {
		refuseBF16(o, f.Coding)
	}
	return f
}

func readBasis(o *object, f *Format) {
	if o.Values["basis"] == nil {
		if rank := o.Values["rank"]; rank != nil && !o.Misspelt("basis") {
			o.Add(rank.At, "rank has no effect without a basis", "add `basis: calibrated`, `basis: rope_pairs` or `basis: page`, or remove rank")
		}
		return
	}
	f.Basis = o.Choice("basis", "", "calibrated", "rope_pairs", "page")
	o.Require("rank", "add the channels that the basis keeps, such as `rank: 32`")
	if f.Basis == "page" {
		f.Rank = int(o.Whole("rank", 0, "with basis page, use 16 or 32",
			func(v int64) bool { return v == blockChannels || v == maxPageRank }))
		return
	}
	f.Rank = o.multiple("rank", 0, blockChannels, maxHeadDim-blockChannels)
}

func readOutliers(o *object, f *Format) {
	o.Require("channels", "add how many channels get this code, such as `channels: 16`")
	f.Outliers = Outliers{o.multiple("channels", 0, blockChannels, maxHeadDim-blockChannels), readCoding(o)}
	refuseBF16(o, f.Outliers.Coding)
	switch {
	case f.Basis == "page":
		o.Add(o.At, "outliers cannot go with basis page, whose channels differ from page to page",
			"remove outliers, or use `basis: calibrated`")
	case f.Rank > 0 && f.Outliers.Channels >= f.Rank:
		o.Refuse("channels", fmt.Sprintf("the basis keeps %d channels, so use fewer than that", f.Rank))
	}
}

func refuseBF16(o *object, c Coding) {
	if c.Code == "bf16" {
		o.Add(o.Values["code"].At, "code bf16 cannot go with a basis or outliers, whose keys are scored in f16", "use `code: f16`")
	}
}

var exampleFormats = map[string]string{"keys": "vq4", "values": "vq4", "weights": "bf16"}

// format resolves the name at key.
func (r *reader) format(o *object, key string) Format {
	o.Require(key, fmt.Sprintf("name a format, such as `%s: %s`", key, exampleFormats[key]))
	n := o.Values[key]
	if n == nil {
		return Format{}
	}
	if n.Kind != yamlfile.Scalar {
		o.Refuse(key, "name a format that is built in or defined under `formats`")
		return Format{}
	}
	d := r.formats[identifier(n.Text)]
	if d != nil && d.Name == n.Text {
		return d.Format
	}
	r.Add(n.At, fmt.Sprintf("format %q is not supported", n.Text), r.formatRemedy(key, n.Text))
	return Format{}
}

func (r *reader) formatRemedy(key, name string) string {
	if near, ok := yamlfile.Nearest(name, Schemes); ok && key == "weights" {
		return fmt.Sprintf("did you mean %q?", near)
	}
	var all, builtIn []string
	for _, f := range r.spec.Formats {
		all = append(all, f.Name)
		if r.formats[identifier(f.Name)].builtIn {
			builtIn = append(builtIn, f.Name)
		}
	}
	if near, ok := yamlfile.Nearest(name, all); ok {
		return fmt.Sprintf("use %q, the nearest name, or define it under `formats`", near)
	}
	return "use " + yamlfile.OneOf(append(builtIn, "one defined under `formats`"))
}
