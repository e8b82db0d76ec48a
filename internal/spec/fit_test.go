package spec_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/kerf/kerf/internal/runtime/quant"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

// This package imports nothing of the runtime, so these tests hold the rules of the two equal.

func coding(c spec.Coding) kernel.Coding {
	k := kernel.Coding{Code: kernel.Code(c.Code), Bits: c.Bits, Dims: c.Dims, Scale: kernel.Scale(c.Scale)}
	if k.Code == kernel.Codebook || k.Code == kernel.Table {
		k.Entries = make([]float32, c.Dims<<k.IndexBits())
	}
	return k
}

func TestEntriesAreRefusedJustWhenTheFormatDoesNotFit(t *testing.T) {
	const formats = `version: 1
formats:
  plain: {code: affine, bits: 3}
  low: {code: f16, basis: calibrated, rank: 48}
  pairs: {code: e4m3, basis: rope_pairs, rank: 32, outliers: {channels: 16, code: f16}}
  paged: {code: f16, basis: page, rank: 32}
  split: {code: table, bits: 2, outliers: {channels: 48, code: e4m3}}
`
	for _, f := range parse(t, formats).Formats[builtInFormats:] {
		k := kernel.Format{Coding: coding(f.Coding), Basis: kernel.Basis(f.Basis), Rank: f.Rank}
		if f.Outliers.Channels > 0 {
			k.Outliers = &kernel.Outliers{Channels: f.Outliers.Channels, Coding: coding(f.Outliers.Coding)}
		}
		for keys, sides := range map[bool]string{true: "values: f16, keys", false: "keys: f16, values"} {
			for _, headDim := range []int{32, 40, 48, 64, 512, 528} {
				for _, tokens := range []int{16, 32, 48} {
					entry := fmt.Sprintf("attention: [{head_dim: %d, group: 1, %s: %s, page: {tokens: %d}}]", headDim, sides, f.Name, tokens)
					_, err := spec.Parse("s.yaml", []byte(formats+entry))
					if misfit := k.Fits(keys, headDim, tokens); (err == nil) != (misfit == nil) {
						t.Errorf("%s: the spec says %v, and the runtime %v", entry, err, misfit)
					}
				}
			}
		}
	}
}

func TestEveryAcceptedCodingLoadsInTheRuntime(t *testing.T) {
	m := kernel.Manifest{Version: kernel.ManifestVersion}
	accepted := map[string]int{}
	for _, code := range []string{"f16", "bf16", "e4m3", "affine", "codebook", "table"} {
		for _, bits := range []float64{0, 1, 1.25, 1.5, 1.75, 2, 2.25, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7, 8, 9, 16} {
			for _, dims := range []int{1, 2, 4} {
				for _, scale := range []string{"none", "token", "group"} {
					text := fmt.Sprintf("version: 1\nformats: {x: {code: %s, bits: %g, dims: %d, scale: %s}}", code, bits, dims, scale)
					if s, err := spec.Parse("s.yaml", []byte(text)); err == nil {
						accepted[code]++
						m.Formats = append(m.Formats, kernel.Format{Name: text, Coding: coding(s.Formats[builtInFormats].Coding)})
					}
				}
			}
		}
	}
	if got, want := fmt.Sprint(accepted), "map[affine:14 bf16:1 codebook:32 e4m3:3 f16:1 table:12]"; got != want {
		t.Errorf("accepted %s, want %s", got, want)
	}
	data, err := json.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := kernel.Open(fstest.MapFS{kernel.ManifestFile: {Data: data}}); err != nil {
		t.Error(err)
	}
}

func TestDefaultScales(t *testing.T) {
	for format, want := range map[string]string{
		"code: f16": "none", "code: e4m3": "token", "code: affine, bits: 4": "group",
		"code: codebook, bits: 4": "token", "code: table, bits: 4": "token",
	} {
		if got := parse(t, "version: 1\nformats: {x: {"+format+"}}").Formats[builtInFormats]; got.Scale != want || got.Dims != 1 {
			t.Errorf("%s: got %+v, want scale %s", format, got.Coding, want)
		}
	}
}

func TestWeightsAreRefusedJustWhenTheRuntimeCannotHoldThem(t *testing.T) {
	const formats = `version: 1
formats:
  mine: {code: affine, bits: 4}
  odd: {code: affine, bits: 6}
  coarse: {code: affine, bits: 8, scale: token}
  turned: {code: affine, bits: 4, transform: hadamard}
  wide: {code: bf16, transform: hadamard}
  split: {code: affine, bits: 4, outliers: {channels: 16, code: f16}}
`
	var accepted []string
	for _, f := range parse(t, formats).Formats {
		k := kernel.Format{Name: f.Name, Coding: coding(f.Coding), Basis: kernel.Basis(f.Basis)}
		if f.Transform != "none" {
			k.Signs = "+"
		}
		if f.Outliers.Channels > 0 {
			k.Outliers = &kernel.Outliers{}
		}
		s, err := spec.Parse("s.yaml", []byte(formats+"decoder:\n  - weights: "+f.Name))
		switch reason := quant.Supported(&k); {
		case err == nil && reason == nil && s.Decoders[0].Weights == f:
			accepted = append(accepted, f.Name)
		case err == nil || reason == nil || !strings.Contains(err.Error(), "s.yaml:10:14: "+reason.Error()):
			t.Errorf("%s: the spec says %v, and the runtime %v", f.Name, err, reason)
		}
	}
	if got, want := fmt.Sprint(accepted), "[bf16 int8 int4 mine]"; got != want {
		t.Errorf("accepted %s, want %s", got, want)
	}
}
