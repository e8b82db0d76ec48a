package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/dustin/go-humanize"
	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/disk"

	"github.com/kerf/kerf/internal/runtime/access"
	"github.com/kerf/kerf/internal/runtime/hub"
	"github.com/kerf/kerf/internal/runtime/vmem"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

func checkCPU() Check {
	name := runtime.GOARCH
	if info, _ := cpu.Info(); len(info) > 0 && info[0].ModelName != "" {
		name = info[0].ModelName
	}
	c := passed("cpu", "%s, %d threads", name, runtime.GOMAXPROCS(0))
	if _, portable := vec.Native().(vec.Portable); portable {
		return c.but(Note, "models run on plain Go loops, which are slow", "for speed, use a GPU, or an x86-64 processor with AVX2, FMA and F16C")
	}
	c.Detail += ", with AVX2, FMA and F16C"
	return c
}

func checkMemory() Check {
	available, err := vmem.Available()
	if err != nil {
		return failed("memory", Problem, err, "mount /proc")
	}
	return passed("memory", "%s available", size(available))
}

func checkHub() []Check {
	setup, err := hub.Describe()
	if err != nil {
		return []Check{failed("downloads", Problem, err, "mend that file, or set HF_TOKEN")}
	}
	downloads := passed("downloads", "from %s; a token is %s", setup.Server, setOrNot(setup.HasToken))
	if setup.Offline {
		downloads = passed("downloads", "off; only cached models and folders run")
	}
	return []Check{checkModelCache(setup), downloads}
}

func checkModelCache(setup hub.Setup) Check {
	// scarce is too little for all but the smallest models.
	const scarce, remedy = 1 << 30, "set HF_HOME or HF_HUB_CACHE to a writable folder with room"
	c := passed("model cache", "%s; models: %d", setup.CacheDir, len(setup.Models))
	if setup.Offline {
		return c
	}
	free, err := room(setup.CacheDir)
	switch {
	case err != nil:
		return c.but(Problem, err.Error(), remedy+", or HF_HUB_OFFLINE=1 to use only what is there")
	case free < scarce:
		return c.but(Note, "only "+size(free)+" free", remedy)
	}
	c.Detail += "; " + size(free) + " free"
	return c
}

// checkDriverCache looks at where the driver keeps the kernels that it compiles from PTX.
func checkDriverCache(chips []kernel.DeviceInfo) []Check {
	if len(chips) == 0 {
		return nil
	}
	const name, cost = "driver cache", "each start compiles the kernels again"
	const remedy = "set CUDA_CACHE_PATH to a writable folder"
	if os.Getenv("CUDA_CACHE_DISABLE") == "1" {
		return []Check{{name, Note, "off; " + cost, "unset CUDA_CACHE_DISABLE"}}
	}
	dir := os.Getenv("CUDA_CACHE_PATH")
	if dir == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return []Check{{name, Note, "there is no home folder; " + cost, remedy}}
		}
		dir = filepath.Join(home, ".nv", "ComputeCache")
	}
	c := passed(name, "%s", dir)
	if _, err := room(dir); err != nil {
		c = c.but(Note, err.Error()+"; "+cost, remedy)
	}
	return []Check{c}
}

// room returns the free bytes of a folder that can be written or made. It leaves nothing behind.
func room(dir string) (int64, error) {
	probe, err := os.MkdirTemp(dir, ".kerf-doctor-")
	// A link to nothing is there, and so is not a folder still to be made.
	if _, absent := os.Lstat(dir); errors.Is(absent, fs.ErrNotExist) && filepath.Dir(dir) != dir {
		return room(filepath.Dir(dir))
	}
	if err != nil {
		return 0, fmt.Errorf("cannot write in %s: %w", dir, errors.Unwrap(err))
	}
	if err := os.Remove(probe); err != nil {
		return 0, err
	}
	usage, err := disk.Usage(dir)
	if err != nil {
		return 0, err
	}
	return int64(usage.Free), nil
}

func checkKeys() Check {
	if _, err := access.FromEnvironment(); err != nil {
		return failed("server keys", Problem, err, "set it again")
	}
	state := func(variable string) string { return variable + " is " + setOrNot(os.Getenv(variable) != "") }
	return passed("server keys", "%s; %s", state(access.APIKeyVariable), state(access.TenantKeyVariable))
}

func setOrNot(set bool) string {
	if set {
		return "set"
	}
	return "not set"
}
