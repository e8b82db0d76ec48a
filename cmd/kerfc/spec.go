package main

import (
	"context"
	"fmt"
	"os"

	"github.com/kerf/kerf/internal/runtime/hub"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/spec"
)

type specCommand struct {
	Model string `arg:"" help:"A model folder or a Hugging Face name. Only its config is read."`
	KV    string `default:"f16" help:"The cache's format, or KEYS/VALUES."`
}

func (c *specCommand) Run() error {
	dir, err := hub.Resolve(context.Background(), c.Model, hub.Config, os.Stderr)
	if err != nil {
		return err
	}
	config, err := model.ReadConfig(dir)
	if err != nil {
		return err
	}
	shape := config.Shape
	text, err := spec.Draft(shape.HeadDim, shape.Heads/shape.KVHeads, c.KV)
	if err != nil {
		return err
	}
	_, err = fmt.Print(text)
	return err
}
