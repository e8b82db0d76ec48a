package main

import (
	"os"

	"github.com/kerf/kerf/internal/schema"
)

type schemaCommand struct {
	Kind string `arg:"" enum:"spec,plan" help:"The kind of file: spec or plan."`
}

func (c *schemaCommand) Run() error {
	text, err := schema.Read(c.Kind)
	if err == nil {
		_, err = os.Stdout.Write(text)
	}
	return err
}
