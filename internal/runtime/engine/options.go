// Package engine opens a model and runs requests on it. It goes in stages, so
// that mistakes show before the costly ones: Open reads the config, Text the
// tokenizer, and Start the weights.
package engine

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"gonum.org/v1/gonum/blas/blas32"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/ranks"
	"github.com/kerf/kerf/runtime/kernel"
)

// The devices.
const (
	Auto = "auto"
	CPU  = "cpu"
	CUDA = "cuda"
)

// DefaultKV is the exact cache.
const DefaultKV = kvplan.ExactFormat

const (
	defaultSequences = 256
	defaultCPURows   = 512
	defaultGPURows   = 2048

	maxSequences = 4096
	maxRows      = 65536
	maxThreads   = 1024
)

// Options says which model to open and how. Zero values are defaults, and errors
// name the fields by their flags.
type Options struct {
	// Model is a folder or a Hugging Face name.
	Model string
	// KV, Calibration, PageTokens, Select and Evict are as in kvplan.Flags.
	KV, Calibration string
	PageTokens      int
	Select, Evict   *int
	Device          string
	// Kernels lists folders that `kerfc build` wrote. They come before the
	// built-in kernels.
	Kernels []string
	// Weights names the format of the layers' matrices. Empty is the checkpoint's own.
	Weights       string
	RandomWeights bool
	Threads       int
	Parallel      Parallel
	Limits        batch.Limits
	Graphs        backend.Graphs
	// KVMemory is the most bytes that the pools may take.
	KVMemory int64
	// MemoryShare, unless zero, is the most of a GPU's whole memory that weights, buffers and pools take.
	MemoryShare float64
	// PrefixCache keeps pages for later requests, and HostCache is the bytes of host memory that they spill to.
	PrefixCache bool
	HostCache   int64
	// TenantQuota is in pages, as in batch.Options.
	TenantQuota int
	Ranks       ranks.Settings
	// AdapterSlots is the room for the adapters of Engine.Adapters, and HostAdapters is adapter.Config's Host.
	AdapterSlots backend.AdapterSlots
	HostAdapters int
	// Adapter, if set, is the folder of an adapter for all requests that have none. It gets a slot of its own.
	Adapter  string
	Progress io.Writer
	// Observe and ObserveInputs are as in backend.Config.
	Observe       func(layer int, qkv []float32)
	ObserveInputs func(layer int, module model.Module, inputs blas32.General)

	// Config, if set, stands in for the model's; it needs RandomWeights.
	Config *model.Config
	// Library, if set, stands in for Kernels and the built-in kernels.
	Library *kernel.Library
	// OpenGPU, if set, stands in for the CUDA driver.
	OpenGPU func() (kernel.Device, error)
	// OpenThermometer, if set, stands in for NVML.
	OpenThermometer func() (ranks.Thermometer, error)
	// NewCPU, if set, stands in for the CPU back end of a model that is not sharded.
	NewCPU func(backend.Config) (backend.Backend, error)
}

// prepare finds the mistakes that show without the model.
func (o *Options) prepare() (lib *kernel.Library, file *kvplan.File, err error) {
	o.setDefaults()
	if err := o.check(); err != nil {
		return nil, nil, err
	}
	if lib = o.Library; lib == nil {
		if lib, err = OpenLibrary(o.Kernels); err != nil {
			return nil, nil, err
		}
	}
	file, err = kvplan.Flags{KV: o.KV, Calibration: o.Calibration, PageTokens: o.PageTokens, Select: o.Select, Evict: o.Evict}.File(lib)
	return lib, file, err
}

func (o *Options) setDefaults() {
	o.KV, o.Device = cmp.Or(o.KV, DefaultKV), cmp.Or(o.Device, Auto)
	o.Parallel.Tensor, o.Parallel.Data = cmp.Or(o.Parallel.Tensor, 1), cmp.Or(o.Parallel.Data, 1)
	if o.Device == Auto && len(o.Parallel.GPUs) > 0 {
		o.Device = CUDA
	}
	if o.Progress == nil {
		o.Progress = io.Discard
	}
}

func (o *Options) check() error {
	if o.Device != Auto && o.Device != CPU && o.Device != CUDA {
		return fmt.Errorf("--device is %q; it must be auto, cpu or cuda", o.Device)
	}
	if !slices.Contains([]backend.Graphs{"", backend.NoGraphs, backend.DecodeGraphs, backend.FullGraphs}, o.Graphs) {
		return fmt.Errorf("--graphs is %q; it must be none, decode or full", o.Graphs)
	}
	for _, limit := range []struct {
		flag        string
		value, most int
	}{
		{"--threads", o.Threads, maxThreads},
		{"--max-num-seqs", o.Limits.Sequences, maxSequences},
		{"--max-num-batched-tokens", o.Limits.Rows, maxRows},
	} {
		if limit.value < 0 || limit.value > limit.most {
			return fmt.Errorf("%s is %d; it must be from 1 to %d, or 0 for the default", limit.flag, limit.value, limit.most)
		}
	}
	if o.Limits.Context < 0 || o.Limits.Context == 1 {
		return fmt.Errorf("--max-model-len is %d; it must be at least 2, or 0 for the model's own", o.Limits.Context)
	}
	if o.KVMemory < 0 {
		return fmt.Errorf("--kv-memory is %d; it must not be negative", o.KVMemory)
	}
	if valid := o.MemoryShare >= 0 && o.MemoryShare <= 1; !valid {
		return fmt.Errorf("--gpu-memory-utilization is %v; it must be above 0 and at most 1", o.MemoryShare)
	}
	if o.TenantQuota < 0 {
		return fmt.Errorf("the tenant quota is %d; it must not be negative", o.TenantQuota)
	}
	return cmp.Or(o.Parallel.check(o.Device), o.checkAdapters(), o.checkHostCache())
}
