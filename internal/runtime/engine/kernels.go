package engine

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/runtime/attend"
	"github.com/kerf/kerf/internal/runtime/bundled"
	"github.com/kerf/kerf/internal/runtime/experts"
	"github.com/kerf/kerf/runtime/kernel"
)

// OpenLibrary joins kernel folders and, after them, the built-in kernels.
func OpenLibrary(folders []string) (*kernel.Library, error) {
	var all []fs.FS
	for _, folder := range folders {
		// Opened alone first, so that an error can name the folder.
		if _, err := OpenFolder(folder); err != nil {
			return nil, err
		}
		all = append(all, os.DirFS(folder))
	}
	if bundled.Files != nil {
		all = append(all, bundled.Files)
	}
	return kernel.Open(append(all, generated.Files)...)
}

// OpenFolder opens one folder of --kernels.
func OpenFolder(folder string) (*kernel.Library, error) {
	if folder == "" {
		return nil, errors.New("--kernels is empty; give it a folder that `kerfc build` wrote")
	}
	lib, err := kernel.Open(os.DirFS(folder))
	return lib, inFolder(folder, err)
}

// VerifyFolder finds a missing or damaged kernel in one folder of --kernels.
func VerifyFolder(folder string) error {
	lib, err := OpenFolder(folder)
	if err != nil {
		return err
	}
	return inFolder(folder, lib.Verify())
}

func inFolder(folder string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("--kernels %s: %w", shellescape.Quote(folder), err)
}

// CheckKernels says how to make the GPU kernels that the plan lacks, if it lacks any.
func (m *Model) CheckKernels() error {
	if err := experts.CheckSizes(m.Library, m.Config.Shape.Routing); err != nil {
		return err
	}
	err := attend.Missing(m.Library, m.Config.Shape.Attention(), m.Plan)
	missing, ok := errors.AsType[*attend.MissingError](err)
	if !ok {
		return err
	}
	// The names carry the shape, so that the commands replace no other spec or build.
	name := buildName(missing.Needs)
	folder := shellescape.Quote("kernels/" + name)
	steps := fmt.Sprintf("Add these entries under `attention:` in a spec, say SPEC:\n%sthen run\n  kerfc build SPEC -o %s",
		specEntries(missing.Needs), folder)
	if m.draftable() {
		flags := shellescape.Quote(m.options.KV)
		if m.options.PageTokens != 0 {
			flags += fmt.Sprintf(" --page-tokens %d", m.options.PageTokens)
		}
		steps = fmt.Sprintf("Build it with\n  kerfc spec %s --kv %s > %s\n  kerfc build %[3]s -o %s",
			shellescape.Quote(m.options.Model), flags, shellescape.Quote(name+".yaml"), folder)
	}
	return fmt.Errorf("%w. %s\nand run again with --kernels %s, or with --device cpu", err, steps, folder)
}

// draftable reports whether `kerfc spec` can tell the cache from the same flags.
func (m *Model) draftable() bool {
	builtIn, err := kernel.Open(generated.Files)
	if err != nil || m.options.Model == "" || m.options.KV == "" {
		return false
	}
	for _, pair := range m.Plan.Pairs() {
		if builtIn.Format(pair.Keys.Name) == nil || builtIn.Format(pair.Values.Name) == nil {
			return false
		}
	}
	return true
}

func buildName(needs []attend.Need) string {
	name := fmt.Sprintf("d%d_%s_%s", needs[0].HeadDim, needs[0].Keys, needs[0].Values)
	if len(needs) > 1 || needs[0].PageTokens != kernel.TileTokens {
		name += fmt.Sprintf("_%08x", crc32.ChecksumIEEE([]byte(specEntries(needs))))
	}
	return name
}

func specEntries(needs []attend.Need) string {
	var text strings.Builder
	for _, n := range needs {
		fmt.Fprintf(&text, "  - {head_dim: %d, group: %d, keys: %s, values: %s, page: {tokens: %d}}\n",
			n.HeadDim, n.Group, n.Keys, n.Values, n.PageTokens)
	}
	return text.String()
}
