package dense_test

import (
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/gen/kernels/dense"
)

// What the kernels compute is tested by check.Dense.

func TestKernelsFitEveryGPU(t *testing.T) {
	const sharedLimit = 99 << 10 // of compute capabilities 8.6 and 8.9
	decoder, kernels, err := dense.Build("bf16")
	if err != nil {
		t.Fatal(err)
	}
	if len(decoder.Kernels) != len(kernels) {
		t.Errorf("%d roles for %d kernels", len(decoder.Kernels), len(kernels))
	}
	for _, k := range kernels {
		if k.SharedBytes > sharedLimit {
			t.Errorf("%s takes %d bytes of shared memory", k.Name, k.SharedBytes)
		}
	}
}

func TestUnknownWeightFormat(t *testing.T) {
	if _, _, err := dense.Build("int4"); err == nil || !strings.Contains(err.Error(), `"int4"`) {
		t.Errorf("got %v, want an error that names the format", err)
	}
}
