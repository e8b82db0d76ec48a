package page

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/gen/build"
)

var browser = flag.String("browser", "", "the Chromium or Chrome in which to work the page's controls")

func TestControlsInABrowser(t *testing.T) {
	if *browser == "" {
		t.Skip("needs -browser")
	}
	unit, err := build.Compile(parse(t, "attention: [{head_dim: 32, group: 2, keys: f16, values: f16}]"))
	must(t, err)
	driver, err := os.ReadFile("testdata/drive.js")
	must(t, err)
	file := filepath.Join(t.TempDir(), "page.html")
	must(t, os.WriteFile(file, []byte(draw(t, unit, Options{Compile: noLLC})+"<script>"+string(driver)+"</script>"), 0o600))

	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--user-data-dir=" + t.TempDir(), "--virtual-time-budget=10000", "--dump-dom",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	report, err := exec.CommandContext(t.Context(), *browser, append(args, "file://"+file)...).Output()
	must(t, err)
	if text := string(report); !strings.Contains(text, "\nfinished\n") || strings.Contains(text, "\nFAIL ") {
		t.Errorf("the browser reports %.3000s", text)
	}
}
