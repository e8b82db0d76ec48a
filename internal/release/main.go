// Release writes the archives of `make release`. It runs in the root of the checkout.
//
// Their bytes depend on the sources, the version and the Go toolchain alone.
package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/kerf/kerf/internal/atomicfile"
)

type release struct {
	Version string `help:"The version (default: from git describe)."`
	Spec    string `help:"A spec whose kernels kerf embeds beside the shipped ones."`
	Tuning  string `help:"A file from kerfc tune, for that spec."`
	Targets string `required:"" help:"OS/ARCH pairs, separated by spaces."`
	Output  string `required:"" help:"The folder for the archives."`

	// scratch is a temporary folder, and overlay the file there that lays the spec's kernels over the checkout.
	scratch, overlay string
}

var (
	// A version goes into file names and the linker's flags.
	versionPattern = regexp.MustCompile(`^\w[\w.+-]*$`)
	targetPattern  = regexp.MustCompile(`^\w+/\w+$`)
)

func main() {
	var r release
	kong.Parse(&r)
	if err := r.run(); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func (r *release) run() (err error) {
	if err := r.prepare(); err != nil {
		return err
	}
	if r.scratch, err = os.MkdirTemp("", "kerf-release-"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(r.scratch) }()
	if r.Spec != "" {
		if err := r.bundle(); err != nil {
			return err
		}
	}
	// Nothing is written until every target is built.
	var files []file
	var sums []byte
	for target := range strings.FieldsSeq(r.Targets) {
		archive, err := r.archive(target)
		if err != nil {
			return fmt.Errorf("%s: %w", target, err)
		}
		files, sums = append(files, archive), fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(archive.data), archive.name)
	}
	return r.write(append(files, file{name: "kerf-" + r.Version + ".sha256", data: sums}))
}

func (r *release) prepare() error {
	if r.Version == "" {
		described, err := output(exec.Command("git", "describe", "--tags", "--match=v[0-9]*", "--always", "--dirty", "--abbrev=12"))
		if err != nil {
			return fmt.Errorf("git cannot tell the version; give one, as in VERSION=v1.0.0: %w", err)
		}
		r.Version = strings.TrimSpace(string(described))
	}
	targets := strings.Fields(r.Targets)
	switch {
	case !versionPattern.MatchString(r.Version):
		return fmt.Errorf("VERSION is %q; use letters, digits and . + - _, as in v1.0.0", r.Version)
	case len(targets) == 0 || slices.ContainsFunc(targets, func(t string) bool { return !targetPattern.MatchString(t) }):
		return fmt.Errorf(`TARGETS is %q; give pairs with spaces between, as in "linux/amd64 darwin/arm64"`, r.Targets)
	case r.Tuning != "" && r.Spec == "":
		return errors.New("TUNING applies to the kernels of a SPEC; give that too")
	case r.Output == "":
		return errors.New("DIST is empty; name a folder")
	}
	return nil
}

func (r *release) write(files []file) error {
	if err := os.MkdirAll(r.Output, 0o777); err != nil {
		return err
	}
	for _, f := range files {
		path := filepath.Join(r.Output, f.name)
		if err := atomicfile.Write(path, f.data); err != nil {
			return err
		}
		fmt.Println(path)
	}
	return nil
}

// output returns what a command prints, or an error with its complaint.
func output(cmd *exec.Cmd) ([]byte, error) {
	text, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("%s %s: %s", cmd.Args[0], cmd.Args[1], strings.TrimSpace(string(exit.Stderr)))
	}
	return text, err
}
