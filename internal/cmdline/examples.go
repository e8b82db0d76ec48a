package cmdline

import (
	"fmt"
	"strings"

	"github.com/alecthomas/kong"
)

// Examples holds lines for a shell, by the command whose help shows them, such as "kerf bench step".
type Examples map[string][]string

// Help ends each command's help with its examples.
func (e Examples) Help() kong.Option {
	return kong.Help(func(options kong.HelpOptions, ctx *kong.Context) error {
		if err := kong.DefaultHelpPrinter(options, ctx); err != nil {
			return err
		}
		lines := e[Selected(ctx).FullPath()]
		if len(lines) == 0 {
			return nil
		}
		_, err := fmt.Fprintf(ctx.Stdout, "\nExamples:\n  %s\n", strings.Join(lines, "\n  "))
		return err
	})
}

// Selected returns the command that was named, or else the program.
func Selected(ctx *kong.Context) *kong.Node {
	if node := ctx.Selected(); node != nil {
		return node
	}
	return ctx.Model.Node
}
