package bind

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/runtime/kernel"
)

// mockRuntime stands in for CUDA's header, and prints what it is asked to do.
const mockRuntime = `#include <stdint.h>
#include <stdio.h>
typedef enum { cudaSuccess } cudaError_t;
enum { cudaFuncAttributeMaxDynamicSharedMemorySize = 8 };
typedef struct { unsigned x, y, z; } dim3;
typedef void* cudaStream_t;
static cudaError_t cudaFuncSetAttribute(const void* f, int attribute, int value) {
  printf("attribute %d %d %d\n", !!f, attribute, value);
  return cudaSuccess;
}
static cudaError_t cudaLaunchKernel(const void* f, dim3 g, dim3 b, void** a, size_t shared, cudaStream_t s) {
  printf("launch %d %u %u %u, %u %u %u, %d %d: %s %d %lld %g\n", !!f, g.x, g.y, g.z, b.x, b.y, b.z, (int)shared, !!s,
         *(char**)a[0], *(int32_t*)a[1], (long long)*(int64_t*)a[2], *(float*)a[3]);
  return cudaSuccess;
}
`

// The program has no stub for the kernel that it does not ask for, and takes that name for itself.
const hostProgram = `#include "kernels.h"
void kerf_stub_small(void) {}
void kerf_stub_large(void) {}
static int unused;
int main(void) {
  char pages[] = "pages";
  kerf_mix_args args = {pages, -3, 5000000000, 0.5f};
  dim3 grid = {2, 0, 4}, empty = {0, 1, 1};
  kerf_attention cache = kerf_odd__name___();
  kerf_launch_mix(kerf_small(), grid, args, NULL);
  kerf_launch_mix(kerf_small(), empty, args, NULL);
  kerf_launch_mix(kerf_large(), grid, args, pages);
  printf("%d %d %d %d %g\n", kerf_odd__name____mix().tile, kerf_large().tile, cache.cold_page_bytes, cache.compressed, cache.scale);
  return unused;
}
`

func TestHeaderLaunchesFromCAndCPlusPlus(t *testing.T) {
	cc, err := exec.LookPath("cc")
	if err != nil {
		t.Skip(err)
	}
	kernels := []*ir.Kernel{member(t, "small", "mix", ir.F32), member(t, "large", "mix", ir.F32), member(t, "unused", "mix", ir.F32)}
	kernels[0].Constants, kernels[1].SharedBytes = map[string]int{"tile": 7}, 48<<10+16
	const format = "a\n#error ??/"
	source, err := Header(&kernel.Manifest{
		Formats: []kernel.Format{{Name: format, Coding: kernel.Coding{Code: kernel.E4M3}}},
		Kernels: []kernel.Kernel{{Name: "small", Family: "mix"}},
		Attention: []kernel.Attention{{
			Name: "odd\n#name();", Keys: format, Values: format, ScoreScale: 1e-6, Cold: kernel.Page{Bytes: 1408},
			Append: "small", Encode: "small", Restore: "small", Decode: "small", Prefill: "small", Merge: "small",
			Sparse: kernel.Sparse{Summarise: "small", Bound: "small", Shortlist: "small"},
		}},
	}, kernels)
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	for name, text := range map[string]string{HeaderFile: string(source), "cuda_runtime_api.h": mockRuntime, "main.c": hostProgram} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	const want = `launch 1 2 1 4, 32 1 1, 0 0: pages -3 5000000000 0.5
attribute 1 8 49168
launch 1 2 1 4, 32 1 1, 49168 1: pages -3 5000000000 0.5
7 0 1408 1 1e-06
`
	for _, language := range []string{"-xc -std=c99", "-xc++ -std=c++11"} {
		if _, err := exec.LookPath("c++"); err != nil && strings.Contains(language, "++") {
			t.Skip(err)
		}
		compile := exec.Command(cc, strings.Fields(language+" -pedantic -Wall -Wextra -Werror -I. -o main main.c")...)
		compile.Dir = dir
		if out, err := compile.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", language, err, out)
		}
		if got, err := exec.Command(filepath.Join(dir, "main")).Output(); err != nil || string(got) != want {
			t.Errorf("%s: %v, and the output\n%s\nwant\n%s", language, err, got, want)
		}
	}
}
