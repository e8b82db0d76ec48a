package ptx

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
)

const (
	oldestLLVM = 19
	// newestLLVM only bounds the search for names such as llc-19.
	newestLLVM = 30

	installHint = "install LLVM 19 or later (`apt install llvm-19`, or `micromamba install -c conda-forge llvm-tools`) " +
		"and put its llc on the PATH or in KERF_LLC"
)

var (
	llvmVersion = regexp.MustCompile(`LLVM version (\d+)`)
	// remark matches llc's comment lines, which name its version and bracket all inline
	// assembly, and the lines of empty assembly. A hint has no space after its slashes.
	remark = regexp.MustCompile(`(?m)^([ \t]*//([ \t].*)?|\t +)\n`)
)

// LLC is the path of an llc that can compile modules.
type LLC string

// FindLLC returns the llc that KERF_LLC names, or else the first on the PATH that is new enough.
func FindLLC() (LLC, error) {
	if path := os.Getenv("KERF_LLC"); path != "" {
		if err := LLC(path).usable(); err != nil {
			return "", fmt.Errorf("KERF_LLC: %w; %s", err, installHint)
		}
		return LLC(path), nil
	}
	names := []string{"llc"}
	for version := newestLLVM; version >= oldestLLVM; version-- {
		names = append(names, fmt.Sprintf("llc-%d", version))
	}
	cause := "no llc is on the PATH"
	for _, name := range names {
		path, err := exec.LookPath(name)
		if err != nil {
			continue
		}
		if err = LLC(path).usable(); err == nil {
			return LLC(path), nil
		}
		cause = err.Error()
	}
	return "", fmt.Errorf("%s; %s", cause, installHint)
}

func (llc LLC) usable() error {
	about, err := exec.Command(string(llc), "--version").Output()
	if err != nil {
		return fmt.Errorf("%s does not run (%w)", llc, err)
	}
	match := llvmVersion.FindSubmatch(about)
	if match == nil {
		return fmt.Errorf("%s is not LLVM's llc", llc)
	}
	if version, _ := strconv.Atoi(string(match[1])); version < oldestLLVM {
		return fmt.Errorf("%s is from LLVM %d, which is too old", llc, version)
	}
	if !bytes.Contains(about, []byte("nvptx64")) {
		return fmt.Errorf("%s was built without the NVPTX target", llc)
	}
	return nil
}

// Compile returns the content of the module's .ptx file.
func (llc LLC) Compile(m *Module) ([]byte, error) {
	var complaint bytes.Buffer
	cmd := exec.Command(string(llc), m.flags...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(m.Text), &complaint
	code, err := cmd.Output()
	if err != nil {
		first, _, _ := strings.Cut(complaint.String(), "\n")
		return nil, fmt.Errorf("kernel %s: %s failed (%w): %s", m.Name, llc, err, first)
	}
	return m.Stamp(remark.ReplaceAll(code, nil)), nil
}
