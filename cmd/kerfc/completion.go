package main

import (
	"github.com/posener/complete"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/cmdline"
	"github.com/kerf/kerf/runtime/kernel"
)

var predictors = cmdline.Predictors{"model": cmdline.Models, "kv": cmdline.Caches(builtInFormats)}

func builtInFormats(complete.Args) []kernel.Format {
	lib, err := kernel.Open(generated.Files)
	if err != nil {
		return nil
	}
	return lib.Formats
}
