package main

import (
	"fmt"

	"github.com/kerf/kerf/internal/cmdline"
	"github.com/kerf/kerf/internal/runtime/doctor"
)

type doctorCommand struct {
	Kernels []string `sep:"none" placeholder:"DIR" help:"A folder from kerfc build to check too. May be repeated."`
	JSON    bool     `name:"json" help:"Print a JSON object."`
}

func (d *doctorCommand) Run(c *console) error {
	report := doctor.Examine(cmdline.Version(), d.Kernels)
	var err error
	if d.JSON {
		err = c.printJSON(report)
	} else {
		err = c.print(report.String())
	}
	if problems := report.Problems(); problems > 0 {
		return fmt.Errorf("%d of %d checks found a problem", problems, len(report.Checks))
	}
	return err
}
