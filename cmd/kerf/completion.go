package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/posener/complete"

	"github.com/kerf/kerf/internal/cmdline"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/runtime/kernel"
)

var predictors = cmdline.Predictors{
	"model":   cmdline.Models,
	"kv":      cmdline.Caches(func(line complete.Args) []kernel.Format { return libraryOf(line).Formats }),
	"weights": complete.PredictFunc(func(line complete.Args) []string { return engine.WeightFormats(libraryOf(line)) }),
	"shape":   complete.PredictSet(slices.Collect(maps.Keys(benchShapes))...),
}

// libraryOf joins the built-in kernels and those of the line's --kernels that open.
func libraryOf(line complete.Args) *kernel.Library {
	var folders []string
	for i, word := range line.Completed {
		folder, named := strings.CutPrefix(word, "--kernels=")
		if named || i > 0 && line.Completed[i-1] == "--kernels" {
			// The shell has not yet expanded a tilde.
			folder = kong.ExpandPath(folder)
			if _, err := engine.OpenFolder(folder); err == nil {
				folders = append(folders, folder)
			}
		}
	}
	lib, err := engine.OpenLibrary(folders)
	if err != nil {
		return &kernel.Library{}
	}
	return lib
}
