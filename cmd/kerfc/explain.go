package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/atomicfile"
	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/gen/explain"
	"github.com/kerf/kerf/internal/gen/explain/page"
)

type explainCommand struct {
	tunedSpecs
	JSON bool    `xor:"form" help:"Print JSON."`
	HTML *string `xor:"form" placeholder:"FILE" help:"Write one web page that draws the layouts, codebooks and expected speed, and shows each stage of the kernels. - is stdout."`
	Only string  `placeholder:"TEXT" help:"With --html, show the stages only of the kernel of this name, or of those whose names contain it."`
}

// Validate is called by the parser.
func (c *explainCommand) Validate() error {
	switch {
	case c.HTML == nil && c.Only != "":
		return errors.New("--only goes with --html")
	case c.HTML == nil:
		return nil
	case *c.HTML == "":
		return errors.New("--html is empty; name a file")
	case slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(filepath.Ext(*c.HTML))):
		// As in `kerfc explain --html a.yaml b.yaml`.
		return fmt.Errorf("--html would write over %s; name the page, as in --html page.html", *c.HTML)
	}
	return nil
}

func (c *explainCommand) Run() error {
	unit, err := c.compile()
	switch {
	case err != nil:
		return err
	case c.HTML != nil:
		return c.writePage(unit)
	case c.JSON:
		return printJSON(explain.New(&unit.Manifest))
	}
	_, err = fmt.Print(explain.New(&unit.Manifest))
	return err
}

func (c *explainCommand) writePage(unit *build.Unit) error {
	var text bytes.Buffer
	options := page.Options{Title: strings.Join(c.Specs, ", "), Only: c.Only, Compile: build.PTXCompiler(generated.Files)}
	if err := page.Write(&text, unit, options); err != nil {
		return err
	}
	if *c.HTML == "-" {
		_, err := text.WriteTo(os.Stdout)
		return err
	}
	if err := atomicfile.Write(*c.HTML, text.Bytes()); err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "%s explains %d kernels\n", *c.HTML, len(unit.Kernels))
	return nil
}
