// Package doctor checks what Kerf needs of a machine, and says what to do about each fault.
// It asks no server, and reports of a token or a key only whether it is set.
package doctor

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
)

// Status is a check's outcome.
type Status string

// The statuses.
const (
	OK Status = "ok"
	// Note is for what makes Kerf slower, or stops only some uses.
	Note    Status = "note"
	Problem Status = "problem"
)

// Check is one finding. Any but an OK one has a remedy.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

func passed(name, format string, args ...any) Check {
	return Check{Name: name, Status: OK, Detail: fmt.Sprintf(format, args...)}
}

// but adds a fault to what was found.
func (c Check) but(status Status, fault, remedy string) Check {
	return Check{c.Name, status, c.Detail + "; " + fault, remedy}
}

// failed splits an error of the form "cause; remedy". One with no remedy gets the fallback.
func failed(name string, status Status, err error, fallback string) Check {
	text := err.Error()
	if i := strings.LastIndex(text, "; "); i >= 0 {
		return Check{name, status, text[:i], text[i+2:]}
	}
	return Check{name, status, text, fallback}
}

// Report is all the findings.
type Report struct {
	Version  string  `json:"version"`
	Go       string  `json:"go"`
	Platform string  `json:"platform"`
	Checks   []Check `json:"checks"`
}

// Examine checks this machine, the embedded kernels and those in the folders.
func Examine(version string, folders []string) *Report {
	gpuChecks, chips := checkGPUs(nvidia)
	return &Report{
		Version: version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
		Checks: slices.Concat([]Check{checkCPU(), checkMemory()}, gpuChecks, checkKernels(folders, chips),
			checkHub(), checkDriverCache(chips), []Check{checkKeys()}),
	}
}

// Problems counts the checks that failed.
func (r *Report) Problems() (count int) {
	for _, c := range r.Checks {
		if c.Status == Problem {
			count++
		}
	}
	return count
}

func (r *Report) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "kerf %s, %s, %s\n\n", r.Version, r.Go, r.Platform)
	const row = "%-9s%-14s%s\n"
	for _, c := range r.Checks {
		fmt.Fprintf(&text, row, c.Status, c.Name, strings.ReplaceAll(c.Detail, "\n", " "))
		if c.Remedy != "" {
			fmt.Fprintf(&text, row, "", "", "-> "+c.Remedy)
		}
	}
	return text.String()
}
