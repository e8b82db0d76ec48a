package doctor

import (
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/runtime/bundled"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/runtime/kernel"
)

const kernelsCheck = "kernels"

// checkKernels goes through the folders in the order in which they are searched.
func checkKernels(folders []string, chips []kernel.DeviceInfo) (checks []Check) {
	for _, folder := range folders {
		checks = append(checks, checkFolder(folder, chips))
	}
	if bundled.Files != nil {
		checks = append(checks, checkEmbedded("embedded from your spec", bundled.Files, chips, Problem))
	}
	checks = append(checks, checkEmbedded("built in", generated.Files, chips, Note))
	if slices.ContainsFunc(checks, func(c Check) bool { return c.Status == Problem }) {
		return checks
	}
	if _, err := engine.OpenLibrary(folders); err != nil {
		checks = append(checks, failed(kernelsCheck, Problem, err, "leave one folder out"))
	}
	return checks
}

func checkFolder(folder string, chips []kernel.DeviceInfo) Check {
	lib, err := engine.OpenFolder(folder)
	if err == nil {
		err = engine.VerifyFolder(folder)
	}
	if err != nil {
		return failed(kernelsCheck, Problem, err, "give a readable folder that `kerfc build` wrote")
	}
	return describe(folder, lib, chips, Problem)
}

func checkEmbedded(title string, files fs.FS, chips []kernel.DeviceInfo, ifUnfit Status) Check {
	lib, err := kernel.Open(files)
	if err == nil {
		err = lib.Verify()
	}
	if err != nil {
		return Check{kernelsCheck, Problem, title + ": " + err.Error(), "install kerf again"}
	}
	return describe(title, lib, chips, ifUnfit)
}

// describe sums up an intact folder. ifUnfit is the status if a GPU cannot run one of its caches.
func describe(title string, lib *kernel.Library, chips []kernel.DeviceInfo, ifUnfit Status) Check {
	c := passed(kernelsCheck, "%s: %d, intact, manifest version %d", title, len(lib.Kernels), lib.Version)
	if len(lib.Attention) > 0 {
		c.Detail += "; attention at head dim " + headDims(lib)
	}
	for _, chip := range chips {
		if faults := unfit(lib, chip); len(faults) > 0 {
			return c.but(ifUnfit, fmt.Sprintf("%s (sm_%d, %s of shared memory) cannot run %s",
				chip.Name, chip.Capability, size(int64(chip.SharedBytes)), strings.Join(faults, ", ")),
				"for those, use another format or GPU or, if they were tuned, tune them on this one")
		}
	}
	return c
}

func headDims(lib *kernel.Library) string {
	var dims []int
	for _, a := range lib.Attention {
		dims = append(dims, a.HeadDim)
	}
	slices.Sort(dims)
	var texts []string
	for _, dim := range slices.Compact(dims) {
		texts = append(texts, strconv.Itoa(dim))
	}
	return strings.Join(texts, ", ")
}

// unfit names the kernels that the chip cannot run, and for which the folder has no stand-in.
func unfit(lib *kernel.Library, chip kernel.DeviceInfo) (names []string) {
	for _, a := range lib.Attention {
		for _, name := range a.KernelNames() {
			if name != a.HopperPrefill && !lib.Kernel(name).RunsOn(chip) && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	for _, d := range lib.Decoders {
		multiplies := false
		for _, name := range d.Kernels {
			k := lib.Kernel(name)
			multiplies = multiplies || k.Family == "matmul" && k.RunsOn(chip)
		}
		if !multiplies {
			names = append(names, "the matmuls of "+d.Weights)
		}
	}
	return names
}
