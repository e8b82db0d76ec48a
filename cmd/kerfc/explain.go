package main

import (
	"fmt"

	"github.com/kerf/kerf/internal/gen/explain"
)

type explainCommand struct {
	tunedSpecs
	JSON bool `help:"Print JSON."`
}

func (c *explainCommand) Run() error {
	unit, err := c.compile()
	if err != nil {
		return err
	}
	report := explain.New(&unit.Manifest)
	if c.JSON {
		return printJSON(report)
	}
	_, err = fmt.Print(report)
	return err
}
