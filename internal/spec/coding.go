package spec

import (
	"fmt"

	"github.com/kerf/kerf/internal/yamlfile"
)

const (
	maxTableBits  = 4 // of a codebook too
	maxIndexBits  = 8
	minAffineBits = 2
)

// readCoding reads the keys that a format and its outliers have in common.
func readCoding(o *object) Coding {
	o.Require("code", "add one, such as `code: affine` or `code: codebook`")
	c := Coding{Code: o.Choice("code", "", "f16", "bf16", "e4m3", "affine", "codebook", "table"), Dims: 1}
	switch c.Code {
	case "":
		return c
	case "codebook":
		readCodebook(o, &c)
		return c
	case "f16", "bf16":
		c.Bits, c.Scale = fixedBits(o, c.Code, 16), "none"
		if n := o.Values["scale"]; n != nil && n.Text != c.Scale {
			o.Add(n.At, "code "+c.Code+" has no scale", "remove it, or use a code of fewer bits")
		}
	case "e4m3":
		c.Bits, c.Scale = fixedBits(o, c.Code, 8), o.Choice("scale", "token", "none", "token", "group")
	case "affine":
		c.Bits = wholeBits(o, c.Code, minAffineBits, maxIndexBits)
		c.Scale = neededScale(o, "group", "code affine needs a scale, since its levels are whole numbers")
	case "table":
		c.Bits, c.Scale = wholeBits(o, c.Code, 1, maxTableBits), o.Choice("scale", "token", "none", "token", "group")
	}
	if n := o.Values["dims"]; n != nil {
		if v, _ := n.Number(); v != 1 {
			o.Add(n.At, "code "+c.Code+" stores one channel at a time", "remove dims, or use `code: codebook`")
		}
	}
	return c
}

func fixedBits(o *object, code string, bits int64) float64 {
	remedy := fmt.Sprintf("%s takes %d bits, so remove it, or use `code: affine` or `code: codebook`", code, bits)
	return float64(o.Whole("bits", bits, remedy, func(v int64) bool { return v == bits }))
}

func requireBits(o *object) { o.Require("bits", "add the bits per value, such as `bits: 4`") }

func wholeBits(o *object, code string, least, most int64) float64 {
	requireBits(o)
	remedy := fmt.Sprintf("with code %s, use a whole number from %d to %d", code, least, most)
	return float64(o.Whole("bits", 0, remedy, func(v int64) bool { return v >= least && v <= most }))
}

// neededScale reads the scale of a code that cannot do without one.
func neededScale(o *object, fallback, cause string) string {
	if n := o.Values["scale"]; n != nil && n.Text == "none" {
		o.Add(n.At, cause, "use token or group")
		return ""
	}
	return o.Choice("scale", fallback, "token", "group")
}

func readCodebook(o *object, c *Coding) {
	c.Scale = neededScale(o, "token", "code codebook needs a scale, since its entries are fitted to values of rms 1")
	c.Dims = int(o.Whole("dims", 1, "use 1, 2 or 4", func(v int64) bool { return v == 1 || v == 2 || v == 4 }))
	requireBits(o)
	n := o.Values["bits"]
	if n == nil || c.Dims == 0 || o.Misspelt("dims") {
		return
	}
	c.Bits, _ = n.Number()
	var allowed []string
	for indexBits := c.Dims; indexBits <= min(maxIndexBits, maxTableBits*c.Dims); indexBits++ {
		bits := float64(indexBits) / float64(c.Dims)
		if bits == c.Bits {
			return
		}
		allowed = append(allowed, fmt.Sprint(bits))
	}
	o.Refuse("bits", fmt.Sprintf("with dims %d, use %s", c.Dims, yamlfile.OneOf(allowed)))
}
