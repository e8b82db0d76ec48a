package spec_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/spec"
)

func TestShippedCoversEveryFormat(t *testing.T) {
	s, err := spec.Shipped()
	if err != nil {
		t.Fatal(err)
	}
	type shape struct {
		headDim int
		format  spec.Format
	}
	served := map[shape]bool{}
	for _, a := range s.Attention {
		served[shape{a.HeadDim, a.Keys}] = served[shape{a.HeadDim, a.Keys}] || a.Keys == a.Values
	}
	if len(s.Formats) != 8 {
		t.Errorf("got %d built-in formats, want 8", len(s.Formats))
	}
	for _, f := range s.Formats {
		if !served[shape{64, f}] || !served[shape{128, f}] {
			t.Errorf("%s lacks head dim 64 or 128", f.Name)
		}
	}
	if diff := cmp.Diff([]spec.Decoder{{Weights: "bf16"}}, s.Decoders); diff != "" {
		t.Error(diff)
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
