package spec

import (
	"fmt"
	"math"
	"regexp"
	"strings"
)

const (
	maxBits      = 4
	maxIndexBits = 8
	defaultSeed  = 1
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
	o := r.object(entry.value, "a format", "code", "bits", "dims", "scale", "transform", "seed")
	o.require("code", "add `code: codebook`, `code: f16` or `code: bf16`")
	f := Format{
		Name:      entry.key,
		Code:      o.choice("code", "", "f16", "bf16", "codebook"),
		Transform: o.choice("transform", "none", "none", "hadamard"),
		Seed: uint32(o.whole("seed", defaultSeed, "use a whole number from 0 to 4294967295",
			func(v int64) bool { return v >= 0 && v <= math.MaxUint32 })),
	}
	if seed := o.values["seed"]; seed != nil && f.Transform == "none" && !o.misspelt["transform"] {
		o.add(seed.at, "seed has no effect without a transform", "add `transform: hadamard`, or remove seed")
	}
	switch f.Code {
	case "":
	case "codebook":
		readCodebook(o, &f)
	default:
		readFloatCode(o, &f)
	}
	return f
}

func readFloatCode(o *object, f *Format) {
	remedy := "remove it, or use `code: codebook`"
	f.Bits = float64(o.whole("bits", 16, f.Code+" takes 16 bits, so "+remedy, func(v int64) bool { return v == 16 }))
	f.Scale = "none"
	if n := o.values["scale"]; n != nil && n.text != f.Scale {
		o.add(n.at, "code "+f.Code+" has no scale", remedy)
	}
	if n := o.values["dims"]; n != nil {
		o.add(n.at, "code "+f.Code+" has no dims", remedy)
	}
}

func readCodebook(o *object, f *Format) {
	f.Scale = o.choice("scale", "token", "token")
	f.Dims = int(o.whole("dims", 1, "use 1, 2 or 4", func(v int64) bool { return v == 1 || v == 2 || v == 4 }))
	o.require("bits", "add the bits per value, such as `bits: 4`")
	n := o.values["bits"]
	if n == nil || f.Dims == 0 || o.misspelt["dims"] {
		return
	}
	f.Bits, _ = n.number()
	var allowed []string
	for indexBits := f.Dims; indexBits <= min(maxIndexBits, maxBits*f.Dims); indexBits++ {
		bits := float64(indexBits) / float64(f.Dims)
		if bits == f.Bits {
			return
		}
		allowed = append(allowed, fmt.Sprint(bits))
	}
	o.refuse("bits", fmt.Sprintf("with dims %d, use %s", f.Dims, oneOf(allowed)))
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
