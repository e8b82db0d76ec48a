package spec_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/spec"
)

// builtInFormats come before a spec's own.
var builtInFormats = func() int {
	s, err := spec.Parse("empty.yaml", []byte("version: 1"))
	if err != nil {
		panic(err)
	}
	return len(s.Formats)
}()

func TestShippedCoversTheCommonFormats(t *testing.T) {
	s, err := spec.Shipped()
	if err != nil {
		t.Fatal(err)
	}
	if len(s.Formats) != builtInFormats {
		t.Errorf("got %d built-in formats, want %d", len(s.Formats), builtInFormats)
	}
	for name := range strings.FieldsSeq("f16 bf16 fp8 int8 int4 tq4 tq3 tq2 vq4 vq3.5 vq3 vq2.5 vq2") {
		for _, headDim := range []int{64, 128} {
			if !slices.ContainsFunc(s.Attention, func(a spec.Attention) bool {
				return a.HeadDim == headDim && a.Keys.Name == name && a.Values.Name == name
			}) {
				t.Errorf("%s lacks head dim %d", name, headDim)
			}
		}
	}
	if !slices.ContainsFunc(s.Decoders, func(d spec.Decoder) bool { return d.Weights.Code == "bf16" }) {
		t.Error("there are no kernels for bf16 weights")
	}
}

func TestShippedFilesLoadAsUserSpecs(t *testing.T) {
	want, err := spec.Shipped()
	if err != nil {
		t.Fatal(err)
	}
	got, err := spec.Load("../../spec/formats.yaml", "../../spec/kernels.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
