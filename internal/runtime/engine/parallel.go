package engine

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/cpu"
	"github.com/kerf/kerf/internal/runtime/gpu"
	"github.com/kerf/kerf/internal/runtime/shard"
	"github.com/kerf/kerf/runtime/kernel"
)

const maxRanks = 64

// Parallel spreads a model over several devices. Zero values are defaults.
type Parallel struct {
	// There are Data replicas of the model, each divided among Tensor ranks.
	Tensor, Data int
	// Experts gives each rank whole experts.
	Experts bool
	// GPUs has each rank's, replica by replica. By default they count from 0.
	GPUs []int
}

func (p *Parallel) ranks() int { return p.Tensor * p.Data }

func (p *Parallel) split() shard.Split { return shard.Split{Ranks: p.Tensor, WholeExperts: p.Experts} }

func (p *Parallel) ordinal(rank int) int {
	if len(p.GPUs) == 0 {
		return rank
	}
	return p.GPUs[rank]
}

func (p *Parallel) check(device string) error {
	switch {
	case min(p.Tensor, p.Data) < 1 || max(p.Tensor, p.Data) > maxRanks || p.ranks() > maxRanks:
		return fmt.Errorf("--tensor-parallel-size is %d and --data-parallel-size is %d; each must be at least 1, and their product at most %d", p.Tensor, p.Data, maxRanks)
	case p.Experts && p.Tensor == 1 && p.Data > 1:
		return errors.New("--enable-expert-parallel divides experts among the ranks of --tensor-parallel-size, which is 1; the replicas of --data-parallel-size share none")
	case len(p.GPUs) == 0:
		return nil
	case device == CPU:
		return errors.New("--devices lists GPUs, and --device is cpu")
	case len(p.GPUs) != p.ranks():
		return fmt.Errorf("--devices lists %d GPUs, and needs %d: one for each of --tensor-parallel-size times --data-parallel-size ranks", len(p.GPUs), p.ranks())
	case slices.Min(p.GPUs) < 0:
		return fmt.Errorf("--devices lists GPU %d; they are numbered from 0", slices.Min(p.GPUs))
	}
	return nil
}

// crowd is the most ranks that draw on one device's memory.
func (e *Engine) crowd() (most int) {
	p := &e.model.options.Parallel
	if e.gpu == nil {
		return p.ranks()
	}
	sharers := map[int]int{}
	for rank := range p.ranks() {
		sharers[p.ordinal(rank)]++
		most = max(most, sharers[p.ordinal(rank)])
	}
	return most
}

// placement is a rank's GPU, which had freeAtStart bytes before anything was loaded.
type placement struct {
	kernel.Device
	freeAtStart int64
}

// openGPUs gives each rank of each replica its device, unless the model is to run on the CPU.
func (e *Engine) openGPUs() error {
	m, p := e.model, &e.model.options.Parallel
	device, err := m.takeGPU()
	if device == nil || err != nil {
		return err
	}
	for rank := range p.ranks() {
		if rank > 0 {
			if device, err = m.openOrdinal(p.ordinal(rank)); err != nil {
				return fmt.Errorf("%d ranks need a GPU each, unless --devices names one several times: %w", p.ranks(), err)
			}
		}
		replica, info := e.replicas[rank/p.Tensor], device.Info()
		replica.resources, replica.gpus = append(replica.resources, device), append(replica.gpus, placement{device, info.FreeBytes})
		if replica.gpu == nil {
			replica.gpu, replica.Device = device, info.Name
		}
		// Another chip would sum in another order, and so could draw another token.
		if info.Name != replica.Device {
			return fmt.Errorf("the ranks of --tensor-parallel-size need GPUs of one kind, not %s and %s; choose them with --devices", replica.Device, info.Name)
		}
		if err := m.checkGPU(device); err != nil {
			return err
		}
	}
	return nil
}

// devices has nil for each rank on the CPU.
func (e *Engine) devices() []kernel.Device {
	devices := make([]kernel.Device, e.model.options.Parallel.Tensor)
	for rank, placed := range e.gpus {
		devices[rank] = placed.Device
	}
	return devices
}

// connect joins a replica's ranks, if it has several.
func (e *Engine) connect() (err error) {
	if devices := e.devices(); len(devices) > 1 {
		if e.link, err = shard.Connect(devices); err == nil {
			e.resources = append(e.resources, e.link)
		}
	}
	return err
}

func (e *Engine) newBackend(config backend.Config) (backend.Backend, error) {
	m, devices := e.model, e.devices()
	if e.link == nil {
		return m.newBackend(devices[0], config)
	}
	return shard.Open(config, m.options.Parallel.split(), e.link, func(rank int, config backend.Config) (shard.Rank, error) {
		if devices[rank] != nil {
			return gpu.Open(devices[rank], m.Library, config)
		}
		return cpu.New(config, m.rankThreads())
	})
}

// rankThreads divides the CPU's threads among the ranks.
func (m *Model) rankThreads() int {
	return max(1, cmp.Or(m.options.Threads, runtime.GOMAXPROCS(0))/m.options.Parallel.ranks())
}

// freeBytes is the most that a replica's pools may take. It is called once all back ends are open,
// and before any has its pools, so the least that any has seen free is what is left for all.
func (e *Engine) freeBytes() (int64, error) {
	free, o := e.backend.Memory().FreeBytes, &e.model.options
	least := e.budget(free).Cost(e.model.Plan.Geometry.Needs(1)) / int64(o.Parallel.Tensor)
	for _, replica := range e.replicas {
		free = min(free, replica.backend.Memory().FreeBytes)
		for _, placed := range replica.gpus {
			if o.MemoryShare == 0 {
				break
			}
			info := placed.Info()
			allowed, used := int64(o.MemoryShare*float64(info.TotalBytes)), placed.freeAtStart-info.FreeBytes
			if allowed-used < least {
				return 0, fmt.Errorf("--gpu-memory-utilization %v allows %s, and the weights and buffers take %s, which leaves no room for the cache",
					o.MemoryShare, size(allowed), size(used))
			}
			free = min(free, (allowed-used)*int64(o.Parallel.Tensor))
		}
	}
	return free / int64(e.crowd()), nil
}
