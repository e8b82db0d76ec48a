package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCalibrateWritesPlansThatEvict(t *testing.T) {
	dir, text := tinyModel(t), gibberish(t, 1, 200)
	plan := calibrated(t, dir, "--text", text, "--evict", "80", "--kv", "vq4")
	for _, plan := range []string{plan, calibrated(t, dir, "--reuse", plan, "--evict", "80"), calibrated(t, dir, "--text", text, "--evict", "80", "--bits", "5", "--any-kernels")} {
		if all := evaluate(t, dir, text, plan); len(all) != 1 || all[0].Budget != 80 || !(all[0].KL > 0) {
			t.Errorf("got %+v", all)
		}
	}
	if written, err := os.ReadFile(plan); err != nil || !strings.Contains(string(written), "keys: vq4") {
		t.Errorf("the plan is %s, %v", written, err)
	}
	output := filepath.Join(t.TempDir(), "plan.yaml")
	for want, args := range map[string][]string{
		"give --bits B, --evict": {},
		"takes no --kv":          {"--evict", "80", "--bits", "4", "--kv", "vq4"},
		"they need --bits":       {"--evict", "80", "--windows", "2"},
		"--evict is -1":          {"--evict=-1"},
		"use at least 80":        {"--evict", "16", "--bits", "4"},
		"format lut4 has a tabl": {"--evict", "80", "--kv", "lut4"},
	} {
		expectFailure(t, kerf(t, "", append([]string{"calibrate", dir, "--text", text, "-o", output}, args...)...), want)
	}
	expectFailure(t, kerf(t, "", "run", dir, "hello", "--evict", "80"), "needs a calibration")
}
