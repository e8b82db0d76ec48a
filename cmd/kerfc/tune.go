package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/gen/nvcc"
	"github.com/kerf/kerf/internal/gen/ptx"
	"github.com/kerf/kerf/internal/gen/tuning"
	"github.com/kerf/kerf/internal/runtime/cuda"
	"github.com/kerf/kerf/internal/runtime/hub"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/internal/tune"
	"github.com/kerf/kerf/runtime/kernel"
)

type tuneCommand struct {
	specFiles
	Output    string     `short:"o" required:"" placeholder:"FILE" help:"The tuning file to write. Its choices that are not searched again stay."`
	Model     *string    `placeholder:"MODEL" help:"Time the layers of this folder or Hugging Face name (default: the Llama-3.1-8B shape). Only its config is read."`
	From      string     `enum:"ptx,cuda" default:"ptx" help:"What is timed: ptx built by llc, or cuda for the CUDA C++ built by nvcc."`
	Only      []string   `placeholder:"TEXT" help:"Run only the searches whose names contain one of these, such as matmul_b4,decode_d128_vq4."`
	MaxShared sharedSize `placeholder:"SIZE" help:"Most shared memory for a block, such as 99KiB, so that the choices run on smaller GPUs too."`
}

func (c *tuneCommand) Run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends the process, even if a kernel hangs.
	context.AfterFunc(ctx, stop)
	err := c.tune(ctx)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("interrupted; every search that ended is in %s", c.Output)
	}
	return err
}

func (c *tuneCommand) tune(ctx context.Context) error {
	specs, err := build.LoadSpecs(c.Specs...)
	if err != nil {
		return err
	}
	if len(specs.Attention)+len(tuning.WeightsIn(specs)) == 0 {
		return errors.New("only `attention` and `decoder` entries have shapes to tune, and these specs have none")
	}
	space, err := c.readChoices()
	if err != nil {
		return err
	}
	space.Choices.WarnUnmatched(os.Stderr, specs)
	shape, err := c.shape(ctx)
	if err != nil {
		return err
	}
	dev, err := cuda.Open(0)
	if err != nil {
		return err
	}
	defer dev.Close()
	if err := c.moveTo(space, dev.Info()); err != nil {
		return err
	}
	compile, err := c.compiler(dev)
	if err != nil {
		return err
	}
	lab := &tune.GPU{Device: dev, Compile: compile, Shape: *shape, Cases: tune.DefaultCases}
	return c.search(ctx, specs, space, lab)
}

// readChoices starts from the file to be written, so that one of another kind is refused and not overwritten.
func (c *tuneCommand) readChoices() (space *tune.Space, err error) {
	if c.Output == "" {
		return nil, errors.New("-o is empty; name a file")
	}
	if slices.Contains(c.Only, "") {
		return nil, errors.New("--only has an empty text; give a part of a name, such as matmul")
	}
	space = &tune.Space{}
	if space.Base, err = tuning.Shipped(); err != nil {
		return nil, err
	}
	if space.Choices, err = tuning.Load(c.Output); !errors.Is(err, fs.ErrNotExist) {
		return space, err
	}
	space.Choices = &tuning.File{}
	if _, err := os.Stat(filepath.Dir(c.Output)); err != nil {
		return nil, fmt.Errorf("cannot write %s: %w", c.Output, err)
	}
	return space, nil
}

func (c *tuneCommand) shape(ctx context.Context) (*model.Shape, error) {
	if c.Model == nil {
		return model.Llama8B(), nil
	}
	dir, err := hub.Resolve(ctx, *c.Model, hub.Config, os.Stderr)
	if err != nil {
		return nil, err
	}
	config, err := model.ReadConfig(dir)
	if err != nil {
		return nil, err
	}
	return config.Shape, nil
}

// moveTo makes the space that of a device. One file holds the choices of one device.
func (c *tuneCommand) moveTo(space *tune.Space, device kernel.DeviceInfo) error {
	if old := space.Choices; !old.Empty() && old.Device != "" && old.Device != device.Name {
		return fmt.Errorf("%s has choices for %s, and this GPU is %s; name another file, or remove it", c.Output, old.Device, device.Name)
	}
	space.Device, space.SharedBytes, space.Choices.Device = device, device.SharedBytes, device.Name
	if c.MaxShared > 0 {
		space.SharedBytes = min(device.SharedBytes, int(c.MaxShared))
	}
	return nil
}

func (c *tuneCommand) compiler(dev *cuda.Device) (build.Compiler, error) {
	if c.From == "cuda" {
		return nvcc.Compiler(architecture(dev))
	}
	if _, err := ptx.FindLLC(); err != nil {
		return nil, fmt.Errorf("%w; or use nvcc, with --from cuda", err)
	}
	return build.PTXCompiler(generated.Files), nil
}

// search saves after each contest, so that an interruption costs only the one under way.
func (c *tuneCommand) search(ctx context.Context, specs *spec.Spec, space *tune.Space, lab tune.Lab) error {
	contests, err := space.Contests(specs)
	if err != nil {
		return err
	}
	if contests, err = tune.Only(contests, c.Only); err != nil {
		return err
	}
	search := tune.Search{Lab: lab, Progress: os.Stderr, Decided: func(outcome tune.Outcome) error {
		if err := space.Choices.Save(c.Output); err != nil {
			return err
		}
		_, err := fmt.Println(outcome)
		return err
	}}
	return search.Run(ctx, contests)
}
