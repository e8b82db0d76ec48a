package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/kerf/kerf/internal/runtime/engine"
)

// parallelFlags spread a model over several devices.
type parallelFlags struct {
	TensorParallelSize   rankCount `placeholder:"N" help:"Ranks that each hold a part of every layer (default: 1)."`
	DataParallelSize     rankCount `placeholder:"N" help:"Replicas of the model, each with its own batch and cache (default: 1)."`
	EnableExpertParallel bool      `help:"Give each tensor-parallel rank whole experts, not a part of each."`
	Devices              gpuList   `placeholder:"LIST" help:"Each rank's GPU, such as 2,3; one may be named several times (default: 0,1,...)."`
}

func (f *parallelFlags) spread(options engine.Options) engine.Options {
	options.Parallel = engine.Parallel{Tensor: int(f.TensorParallelSize), Data: int(f.DataParallelSize), Experts: f.EnableExpertParallel, GPUs: f.Devices}
	return options
}

// rankCount refuses zero, which would pass for the default.
type rankCount int

func (c *rankCount) UnmarshalText(text []byte) error {
	count, err := strconv.Atoi(string(text))
	if err != nil || count < 1 {
		return fmt.Errorf("%q is not a whole number from 1 up", text)
	}
	*c = rankCount(count)
	return nil
}

type gpuList []int

func (l *gpuList) UnmarshalText(text []byte) error {
	*l = nil
	for entry := range strings.SplitSeq(string(text), ",") {
		ordinal, err := strconv.Atoi(strings.TrimSpace(entry))
		if err != nil || ordinal < 0 {
			return fmt.Errorf("%q is not a list of GPU numbers, such as 0,1", text)
		}
		*l = append(*l, ordinal)
	}
	return nil
}
