package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/kerf/kerf/internal/atomicfile"
	"github.com/kerf/kerf/internal/runtime/engine"
)

// checkTrace refuses a trace that would take the place of anything but a file, or of an input.
func (r *runCommand) checkTrace() error {
	target, err := os.Stat(r.Trace)
	if err != nil {
		return nil //nolint:nilerr // nothing is there to lose, and writing says the rest
	}
	if !target.Mode().IsRegular() {
		return fmt.Errorf("--trace: %s is not a regular file; name one", r.Trace)
	}
	// A plan's moments and a model's weights are inputs that no flag names.
	if filepath.Ext(r.Trace) == ".safetensors" {
		return fmt.Errorf("--trace: %s holds tensors; name another file", r.Trace)
	}
	for _, input := range []string{valueOr(r.Batch, ""), r.KV, r.Calibration} {
		if info, err := os.Stat(input); err == nil && os.SameFile(info, target) {
			return fmt.Errorf("--trace: %s is an input of this run; name another file", r.Trace)
		}
	}
	return nil
}

// traced gives run a way to record steps, and replaces the file at path once it succeeds.
func traced(path string, run func(record func(engine.StepTrace) error) error) error {
	if path == "" {
		return run(nil)
	}
	var failure error
	err := atomicfile.WriteFunc(path, func(w io.Writer) error {
		buffer := bufio.NewWriter(w)
		lines := json.NewEncoder(buffer)
		failure = run(func(step engine.StepTrace) error { return lines.Encode(step) })
		// A buffer keeps its first error, so this also tells if the trace ended the run.
		if err := buffer.Flush(); err != nil || errors.Is(failure, errOutputClosed) {
			failure = nil
			return err
		}
		return failure
	})
	return cmp.Or(failure, err)
}
