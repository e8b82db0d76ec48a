// Package golden pins the output of each compiler stage, and each spec error.
//
// A case is a txtar file in testdata. Its .yaml files are the specs, and the
// name of each other file says what it pins:
//
//	error          the message that refuses the specs
//	manifest.json  the plan, less the formats that no entry uses
//	kernels.go     the bindings
//	explain        the text of `kerfc explain`
//	FAMILY.ir      the lane IR of the first kernel of that family
//	FAMILY.cu      its CUDA C++
//	FAMILY.ll      its LLVM IR
//
// To add a case, leave those files empty and run `go test ./golden -update`.
package golden

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/tools/txtar"

	"github.com/kerf/kerf/internal/atomicfile"
	"github.com/kerf/kerf/internal/gen/bind"
	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/gen/explain"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

var update = flag.Bool("update", false, "rewrite the cases with what the compiler gives now")

func TestGolden(t *testing.T) {
	paths, err := filepath.Glob("testdata/*/*.txtar")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no cases (%v)", err)
	}
	for _, path := range paths {
		name := filepath.Base(filepath.Dir(path)) + "/" + strings.TrimSuffix(filepath.Base(path), ".txtar")
		t.Run(name, func(t *testing.T) { runCase(t, path) })
	}
}

func runCase(t *testing.T, path string) {
	path, err := filepath.Abs(path)
	if err != nil {
		t.Fatal(err)
	}
	archive, err := txtar.ParseFile(path)
	if err != nil {
		t.Fatal(err)
	}
	specs, pins := unpack(t, archive)
	unit, refusal := compile(specs)
	for _, pin := range pins {
		got, err := render(pin.Name, unit, refusal)
		if err != nil {
			t.Fatalf("%s: %v", pin.Name, err)
		}
		if *update {
			pin.Data = []byte(got)
		} else if diff := cmp.Diff(string(pin.Data), got); diff != "" {
			t.Errorf("%s (-want +got); if this is meant, run `go test ./golden -update`:\n%s", pin.Name, diff)
		}
	}
	if *update {
		if err := atomicfile.Write(path, txtar.Format(archive)); err != nil {
			t.Fatal(err)
		}
	}
}

// unpack writes the case's specs to a new working folder, so that messages name them plainly.
func unpack(t *testing.T, archive *txtar.Archive) (specs []string, pins []*txtar.File) {
	t.Chdir(t.TempDir())
	for i, file := range archive.Files {
		if filepath.Ext(file.Name) != ".yaml" {
			pins = append(pins, &archive.Files[i])
			continue
		}
		if err := os.WriteFile(file.Name, file.Data, 0o600); err != nil {
			t.Fatal(err)
		}
		specs = append(specs, file.Name)
	}
	if len(specs) == 0 || len(pins) == 0 {
		t.Fatal("a case needs a spec and something to pin")
	}
	return specs, pins
}

func compile(paths []string) (*build.Unit, error) {
	s, err := spec.Load(paths...)
	if err != nil {
		return nil, err
	}
	return build.Compile(s)
}

var stages = map[string]build.Stage{"ir": build.IR, "cu": build.CUDA, "ll": build.LLVM}

func render(name string, unit *build.Unit, refusal error) (string, error) {
	switch {
	case name == "error" && refusal == nil:
		return "", errors.New("the spec was accepted")
	case name == "error":
		return refusal.Error() + "\n", nil
	case refusal != nil:
		return "", refusal
	case name == kernel.ManifestFile:
		return manifest(*unit)
	case name == bind.File:
		source, err := bind.Print("kernels", "*.ptx", unit.Kernels)
		return string(source), err
	case name == "explain":
		return explain.New(&unit.Manifest).String(), nil
	}
	family, extension, _ := strings.Cut(name, ".")
	i := slices.IndexFunc(unit.Kernels, func(k *ir.Kernel) bool { return k.Family == family })
	if i < 0 {
		return "", fmt.Errorf("no kernel is of family %q", family)
	}
	text, err := build.Print(unit.Kernels[i], stages[extension], nil)
	return string(text), err
}

func manifest(unit build.Unit) (string, error) {
	m := &unit.Manifest
	m.Formats = slices.DeleteFunc(slices.Clone(m.Formats), func(f kernel.Format) bool {
		return !slices.ContainsFunc(m.Attention, func(a kernel.Attention) bool { return a.Keys == f.Name || a.Values == f.Name })
	})
	text, err := unit.ManifestJSON()
	return string(text), err
}
