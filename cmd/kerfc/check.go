package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/check"
	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/gen/nvcc"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/runtime/cuda"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	maxPoolBytes = 256 << 30
	// simulatorBytes has room for both pools, and costs only what is touched.
	simulatorBytes = 4 * maxPoolBytes
)

type checkCommand struct {
	tunedSpecs
	Device  string   `enum:"sim,cuda" default:"sim" help:"Where the kernels run: sim or cuda."`
	From    *string  `enum:"ptx,cuda" placeholder:"ptx" help:"What --device cuda runs: ptx, or cuda for the CUDA C++ built by nvcc."`
	Kernels string   `type:"existingdir" placeholder:"DIR" help:"Take PTX from this folder, built from the same specs, so that no llc is needed."`
	Long    bool     `help:"Add contexts and batches that fill a real GPU."`
	Pool    poolSize `placeholder:"SIZE" help:"Make each page pool this large, such as 5GiB, and use its far end."`
	Only    string   `placeholder:"TEXT" help:"Check only the kernels whose names contain this."`
	Seed    decimal  `default:"0" help:"Picks the inputs of the attention, sampler and chain checks."`
	JSON    bool     `help:"Print JSON."`
}

// Validate is called by the parser.
func (c *checkCommand) Validate() error {
	switch {
	case c.From != nil && c.Device == "sim":
		return errors.New("--from needs --device cuda, since the simulator runs lane IR")
	case c.Kernels != "" && c.Device == "sim":
		return errors.New("--kernels needs --device cuda, since the simulator runs no PTX")
	}
	return nil
}

func (c *checkCommand) Run() error {
	unit, err := c.compile()
	if err != nil {
		return err
	}
	run := c.simulate
	if c.Device == "cuda" {
		run = c.runOnGPU
	}
	results, err := run(unit, check.Options{Seed: uint64(c.Seed), Long: c.Long, PoolBytes: int64(c.Pool), Only: c.Only, Progress: os.Stderr})
	if err != nil {
		return err
	}
	if c.JSON {
		err = printJSON(results)
	} else {
		_, err = fmt.Print(resultTable(results))
	}
	return cmp.Or(err, verdict(results))
}

func (c *checkCommand) simulate(unit *build.Unit, options check.Options) ([]check.Result, error) {
	lib, err := unit.Library()
	if err != nil {
		return nil, err
	}
	dev := sim.New(unit.Kernels, sim.Options{MemoryBytes: simulatorBytes})
	defer dev.Close()
	return check.Run(dev, lib, options)
}

func (c *checkCommand) runOnGPU(unit *build.Unit, options check.Options) ([]check.Result, error) {
	dev, err := cuda.Open(0)
	if errors.Is(err, cuda.ErrNoGPU) {
		return nil, fmt.Errorf("%w; use --device sim", err)
	}
	if err != nil {
		return nil, err
	}
	defer dev.Close()

	var lib *kernel.Library
	if c.From != nil && *c.From == "cuda" {
		lib, err = nvcc.Library(unit, architecture(dev))
	} else {
		reuse := generated.Files
		if c.Kernels != "" {
			reuse = os.DirFS(c.Kernels)
		}
		lib, err = unit.PTXLibrary(build.Options{Reuse: reuse})
	}
	if err != nil {
		return nil, err
	}
	return check.Run(dev, lib, options)
}

func architecture(dev *cuda.Device) string {
	return fmt.Sprintf("sm_%d%d", dev.Capability().Major, dev.Capability().Minor)
}

func verdict(results []check.Result) error {
	failed := slices.DeleteFunc(slices.Clone(results), func(r check.Result) bool { return r.OK })
	if len(failed) == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d kernels failed, the first being %s", len(failed), len(results), failed[0].Kernel)
}

func resultTable(results []check.Result) string {
	var table strings.Builder
	for _, r := range results {
		switch {
		case r.Skipped:
			fmt.Fprintf(&table, "skip  %8s  %s: %s\n", "", r.Kernel, r.Detail)
		case r.OK:
			fmt.Fprintf(&table, "ok    %8.2e  %s\n", r.Error, r.Kernel)
		default:
			fmt.Fprintf(&table, "FAIL  %8.2e  %s: %s\n", r.Error, r.Kernel, r.Detail)
		}
	}
	return table.String()
}
