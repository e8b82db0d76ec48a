//go:build unix

package adapter

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestPathsStayWithinTheirRoot(t *testing.T) {
	base, top := llama(t), t.TempDir()
	at := func(path string) string { return filepath.Join(top, path) }
	for _, dir := range []string{"real/a", "real/linked", "real/pipe", "real-beside"} {
		Must(t, os.CopyFS(at(dir), os.DirFS("testdata/rslora")))
	}
	Must(t, os.Remove(at("real/linked/"+TensorsFile)))
	Must(t, os.Remove(at("real/pipe/"+TensorsFile)))
	Must(t, syscall.Mkfifo(at("real/pipe/"+TensorsFile), 0o600))
	Must(t, syscall.Mkfifo(at("real/fifo"), 0o600))
	for link, to := range map[string]string{
		"root": "real", "real/near": "a", "real/far": "../real-beside", "real/loop": "loop", "real/linked/" + TensorsFile: at("real-beside/" + TensorsFile),
	} {
		Must(t, os.Symlink(to, at(link)))
	}
	for path, want := range map[string]string{
		"a": "", "./a/": "", "x/../a": "", "near": "", at("root/a"): "", at("real/a"): "",
		"../real-beside": "outside", "a/../..": "outside", at("real-beside"): "outside", at("root") + "/../real-beside": "outside", "": "outside",
		"far": "escapes", "linked": "escapes", "pipe": "not a regular file", "fifo": "not a directory", "loop": "cannot read", "a\x00": "cannot read",
	} {
		folder, err := Within(at("root"), path)
		if err == nil {
			_, err = Read(folder, base, 16)
		}
		if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), top)) {
			t.Errorf("%q: got %v, want %q and no path", path, err, want)
		}
	}
}
