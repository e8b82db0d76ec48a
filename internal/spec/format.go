package spec

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
)

const (
	defaultSeed = 1
	maxPageRank = 32
)

// Names reach generated source and file names.
var formatName = regexp.MustCompile(`^[a-z][a-z0-9_.]{0,31}$`)

// identifier returns a format's name as kernel names spell it.
func identifier(name string) string { return strings.ReplaceAll(name, ".", "p") }

// definition is a format and where it comes from.
type definition struct {
	Format
	at      position
	builtIn bool
}

func (d *definition) origin() string {
	if d.builtIn {
		return "built in"
	}
	return "defined at " + d.at.String()
}

func (r *reader) readFormats(section *node, builtIn bool) {
	if section == nil {
		return
	}
	if section.kind != mappingKind && section.kind != emptyKind {
		r.add(section.at, "formats must be a mapping, and this is "+section.describe(), "write each as `name: {code: …}`")
	}
	for _, f := range section.fields {
		if !formatName.MatchString(f.key) {
			r.add(f.at, fmt.Sprintf("%q cannot name a format", f.key), "use up to 32 of a-z, 0-9, _ and ., starting with a letter")
		}
		r.define(&definition{Format: r.readFormat(f), at: f.at, builtIn: builtIn})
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
		r.add(d.at, fmt.Sprintf("formats %q and %q (%s) are both %q in kernel names", d.Name, old.Name, old.origin(), id), "rename this one")
	case old.Format != d.Format:
		r.add(d.at, fmt.Sprintf("format %q is already %s, with other settings", d.Name, old.origin()), "rename this one")
	}
}

func (r *reader) readFormat(entry field) Format {
	o := r.object(entry.value, "a format", slices.Concat(codingKeys, []string{"transform", "seed", "basis", "rank", "outliers"})...)
	f := Format{
		Name:      entry.key,
		Coding:    readCoding(o),
		Transform: o.choice("transform", "none", "none", "hadamard"),
		Seed: uint32(o.whole("seed", defaultSeed, "use a whole number from 0 to 4294967295",
			func(v int64) bool { return v >= 0 && v <= math.MaxUint32 })),
	}
	if seed := o.values["seed"]; seed != nil && f.Transform == "none" && !o.misspelt["transform"] {
		o.add(seed.at, "seed has no effect without a transform", "add `transform: hadamard`, or remove seed")
	}
	readBasis(o, &f)
	if n := o.values["outliers"]; n != nil {
		readOutliers(r.object(n, "outliers", slices.Concat([]string{"channels"}, codingKeys)...), &f)
	}
	if o.values["basis"] != nil || o.values["outliers"] != nil {
		refuseBF16(o, f.Coding)
	}
	return f
}

func readBasis(o *object, f *Format) {
	if o.values["basis"] == nil {
		if rank := o.values["rank"]; rank != nil && !o.misspelt["basis"] {
			o.add(rank.at, "rank has no effect without a basis", "add `basis: calibrated`, `basis: rope_pairs` or `basis: page`, or remove rank")
		}
		return
	}
	f.Basis = o.choice("basis", "", "calibrated", "rope_pairs", "page")
	o.require("rank", "add the channels that the basis keeps, such as `rank: 32`")
	if f.Basis == "page" {
		f.Rank = int(o.whole("rank", 0, "with basis page, use 16 or 32",
			func(v int64) bool { return v == blockChannels || v == maxPageRank }))
		return
	}
	f.Rank = o.multiple("rank", 0, blockChannels, maxHeadDim-blockChannels)
}

func readOutliers(o *object, f *Format) {
	o.require("channels", "add how many channels get this code, such as `channels: 16`")
	f.Outliers = Outliers{o.multiple("channels", 0, blockChannels, maxHeadDim-blockChannels), readCoding(o)}
	refuseBF16(o, f.Outliers.Coding)
	switch {
	case f.Basis == "page":
		o.add(o.at, "outliers cannot go with basis page, whose channels differ from page to page",
			"remove outliers, or use `basis: calibrated`")
	case f.Rank > 0 && f.Outliers.Channels >= f.Rank:
		o.refuse("channels", fmt.Sprintf("the basis keeps %d channels, so use fewer than that", f.Rank))
	}
}

func refuseBF16(o *object, c Coding) {
	if c.Code == "bf16" {
		o.add(o.values["code"].at, "code bf16 cannot go with a basis or outliers, whose keys are scored in f16", "use `code: f16`")
	}
}

// format resolves the name at key.
func (r *reader) format(o *object, key string) Format {
	o.require(key, fmt.Sprintf("name a format, such as `%s: vq4`", key))
	n := o.values[key]
	if n == nil {
		return Format{}
	}
	if n.kind != scalarKind {
		o.refuse(key, "name a format that is built in or defined under `formats`")
		return Format{}
	}
	d := r.formats[identifier(n.text)]
	if d != nil && d.Name == n.text {
		return d.Format
	}
	r.add(n.at, fmt.Sprintf("format %q is not supported", n.text), r.formatRemedy(n.text))
	return Format{}
}

func (r *reader) formatRemedy(name string) string {
	var all, builtIn []string
	for _, f := range r.spec.Formats {
		all = append(all, f.Name)
		if r.formats[identifier(f.Name)].builtIn {
			builtIn = append(builtIn, f.Name)
		}
	}
	if near, ok := nearest(name, all); ok {
		return fmt.Sprintf("use %q, the nearest name, or define it under `formats`", near)
	}
	return "use " + oneOf(append(builtIn, "one defined under `formats`"))
}
