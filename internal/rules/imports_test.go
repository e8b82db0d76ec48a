// Package rules_test holds the rules that span the whole module.
package rules_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
)

const (
	module = "github.com/kerf/kerf/"
	root   = "../.."
)

// utilities are leaves that any package under a rule may import.
var utilities = []string{"internal/atomicfile", "internal/half", "internal/intmath", "internal/textfile", "internal/yamlfile"}

// mayImport gives, for a folder and those under it, the folders of ours that
// its packages may import. The longest matching folder decides. Tests are free.
var mayImport = map[string][]string{
	"spec":                 {},
	"runtime/kernel":       {},
	"runtime/llm":          {"internal/runtime/batch", "internal/runtime/chat", "internal/runtime/engine"},
	"runtime/device":       {"internal/runtime/cuda", "runtime/kernel"},
	"runtime/paged":        {"generated", "runtime/kernel"},
	"kerftest":             {"internal/check", "internal/gen", "internal/ir", "internal/spec", "runtime/kernel"},
	"generated":            {"runtime/kernel"},
	"internal/atomicfile":  {},
	"internal/half":        {},
	"internal/intmath":     {},
	"internal/textfile":    {},
	"internal/yamlfile":    {},
	"internal/vec":         {},
	"internal/codec":       {"internal/vec", "runtime/kernel"},
	"internal/templates":   {},
	"internal/spec":        {"spec"},
	"internal/schema":      {"internal/runtime/kvplan", "internal/spec"},
	"internal/ir":          {"internal/ir"},
	"internal/ir/sim":      {"internal/ir", "internal/vec", "runtime/kernel"},
	"internal/gen":         {"internal/gen", "internal/ir", "internal/spec", "internal/templates", "runtime/kernel"},
	"internal/gen/explain": {"internal/codec", "internal/gen", "internal/ir", "internal/spec", "runtime/kernel"},
	"internal/gen/cuda":    {"internal/ir", "internal/templates"},
	"internal/gen/ptx":     {"internal/ir", "internal/templates", "runtime/kernel"},
	"internal/gen/bind":    {"internal/ir", "internal/templates", "runtime/kernel"},
	"internal/gen/kernels": {"internal/gen/kernels", "internal/gen/plan", "internal/ir", "runtime/kernel"},
	"internal/gen/tuning":  {"internal/gen/kernels", "internal/spec", "runtime/kernel", "spec"},
	"internal/tune":        {"internal/check", "internal/gen", "internal/ir", "internal/runtime", "internal/spec", "runtime/kernel"},
	"internal/runtime":     {"internal/runtime", "internal/codec", "internal/vec", "generated", "runtime/kernel"},
	// The server reaches pages and devices only through the engine.
	"internal/runtime/server": {
		"internal/runtime/access", "internal/runtime/adapter", "internal/runtime/batch", "internal/runtime/chat", "internal/runtime/engine",
		"internal/runtime/metrics", "internal/runtime/tokenizer", "internal/runtime/toolcall",
	},
	// References share no code with the compiler whose output they judge.
	"internal/check":   {"internal/check", "internal/runtime", "generated", "runtime/kernel"},
	"internal/cmdline": {"internal/cmdline", "internal/runtime/hub", "runtime/kernel"},
	"internal/release": {"internal/gen", "internal/spec", "generated", "runtime/kernel"},
	"cmd":              {"internal", "generated", "runtime", "spec"},
	"golden":           {"internal", "generated", "runtime", "spec"},
	// Building the C++ example in place leaves Go bindings there too.
	"examples":     {"runtime/kernel"},
	"python/tests": {"internal", "runtime/kernel"},
}

// neverLinks gives the folders that a package must not reach, even through others.
var neverLinks = map[string][]string{
	"cmd/kerf":                    {"internal/spec", "internal/ir", "internal/gen", "internal/templates"},
	"cmd/kerfc":                   {"internal/runtime/access", "internal/runtime/metrics", "internal/runtime/server"},
	"generated":                   {"internal"},
	"runtime/kernel":              {"internal"},
	"runtime/llm":                 {"internal/spec", "internal/ir", "internal/gen", "internal/templates", "internal/runtime/server"},
	"runtime/device":              {"internal/spec", "internal/ir", "internal/gen", "generated"},
	"runtime/paged":               {"internal"},
	"internal/gen/build/generate": {"generated"},
}

// graph maps each of our packages to those of ours that it imports.
type graph map[string][]string

func under(path string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(f string) bool { return path == f || strings.HasPrefix(path, f+"/") })
}

func (g graph) violations() []string {
	var found []string
	for from, imports := range g {
		folder := ""
		for candidate := range mayImport {
			if under(from, candidate) && len(candidate) > len(folder) {
				folder = candidate
			}
		}
		for _, to := range imports {
			if !under(to, mayImport[folder]...) && !under(to, utilities...) {
				found = append(found, from+" imports "+to)
			}
		}
		for to := range g.reach(from, map[string]bool{}) {
			if under(to, neverLinks[from]...) {
				found = append(found, from+" links "+to)
			}
		}
	}
	slices.Sort(found)
	return found
}

func (g graph) reach(from string, seen map[string]bool) map[string]bool {
	for _, to := range g[from] {
		if !seen[to] {
			seen[to] = true
			g.reach(to, seen)
		}
	}
	return seen
}

// watchSources makes go test's cache depend on the Go files, which only a child process reads.
func watchSources(t *testing.T) {
	t.Helper()
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case filepath.Ext(path) == ".go":
			_, err = os.Stat(path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestImportRules(t *testing.T) {
	watchSources(t)
	loaded, err := packages.Load(&packages.Config{Dir: root, Mode: packages.NeedName | packages.NeedImports}, "./...")
	if err != nil {
		t.Fatal(err)
	}
	g := graph{}
	for _, p := range loaded {
		from := strings.TrimPrefix(p.PkgPath, module)
		g[from] = nil
		for path := range p.Imports {
			if to, ours := strings.CutPrefix(path, module); ours {
				g[from] = append(g[from], to)
			}
		}
	}
	for name := range neverLinks {
		if _, ok := g[name]; !ok {
			t.Errorf("a rule names %s, which is not a package", name)
		}
	}
	for _, violation := range g.violations() {
		t.Error(violation)
	}
}

func TestRulesCatchViolations(t *testing.T) {
	g := graph{
		"cmd/kerf":             {"internal/runtime/gpu"},
		"internal/runtime/gpu": {"generated", "internal/half", "internal/ir/sim"},
		"internal/gen/ptx":     {"internal/ir", "internal/gen/plan"},
		"internal/ir/tile":     {"runtime/kernel"},
		"unlisted":             {"internal/ir"},
	}
	want := []string{
		"cmd/kerf links internal/ir/sim",
		"internal/gen/ptx imports internal/gen/plan",
		"internal/ir/tile imports runtime/kernel",
		"internal/runtime/gpu imports internal/ir/sim",
		"unlisted imports internal/ir",
	}
	if got := g.violations(); !slices.Equal(got, want) {
		t.Errorf("violations are %q, want %q", got, want)
	}
}

func TestBuildsWithoutCgo(t *testing.T) {
	watchSources(t)
	cmd := exec.Command("go", "build", "-buildvcs=false", "./...")
	cmd.Dir, cmd.Env = root, append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}
