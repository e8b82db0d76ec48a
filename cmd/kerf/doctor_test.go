package main

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/doctor"
)

func TestDoctor(t *testing.T) {
	for name, value := range map[string]string{
		"HF_HUB_CACHE": t.TempDir(), "HF_HUB_OFFLINE": "0", "HF_TOKEN": "secret1", "KERF_API_KEY": "secret2", "KERF_TENANT_KEY": "secret3",
		"HF_ENDPOINT": "https://me:secret4@example.com/secret5?key=secret6",
	} {
		t.Setenv(name, value)
	}
	o := kerf(t, "", "doctor")
	for _, want := range []string{"cpu", "driver", "built in: ", "from https://example.com; a token is set", "KERF_API_KEY is set"} {
		if o.status != 0 || !strings.Contains(o.out, want) || strings.Contains(o.out+o.log, "secret") {
			t.Fatalf("got %+v, want %q and no secret", o, want)
		}
	}

	t.Setenv("HF_ENDPOINT", "me:secret4@example.com")
	t.Setenv("KERF_API_KEY", "secret2\n")
	newer, lacking := t.TempDir(), t.TempDir()
	writeFile(t, newer, "manifest.json", `{"version": 99}`)
	writeFile(t, lacking, "manifest.json", `{"version": 1, "kernels": [{"name": "k", "threads": 32}]}`)
	o = kerf(t, "", "doctor", "--json", "--kernels", newer, "--kernels", lacking)
	var report doctor.Report
	must(t, json.Unmarshal([]byte(o.out), &report))
	if o.status != exitFailure || !strings.HasPrefix(o.log, "kerf: 4 of ") || strings.Contains(o.out+o.log, "secret") {
		t.Errorf("got %+v, want four problems and no secret", o)
	}
	for detail, remedy := range map[string]string{"version 99": "upgrade", "k.ptx": "kerfc build", "HF_ENDPOINT": "set it", "KERF_API_KEY": "remove"} {
		if !slices.ContainsFunc(report.Checks, func(c doctor.Check) bool {
			return c.Status == doctor.Problem && strings.Contains(c.Detail, detail) && strings.Contains(c.Remedy, remedy)
		}) {
			t.Errorf("no problem has %q and %q: %s", detail, remedy, o.out)
		}
	}
}
