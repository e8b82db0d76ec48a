package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func must[T any](x T, err error) T {
	if err != nil {
		panic(err)
	}
	return x
}

func put(path, text string) {
	must(0, os.MkdirAll(filepath.Dir(path), 0o700))
	must(0, os.WriteFile(path, []byte(text), 0o600))
}

func TestMistakesWriteNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	put("empty.yaml", "version: 1\n")
	put("wrong.yaml", "version: 1\nattention: [{head_dim: 33, group: 1, keys: f16, values: f16}]\n")
	for want, change := range map[string]func(*release){
		"VERSION is":         func(r *release) { r.Version = "v1 -X main.x=y" },
		"TARGETS is":         func(r *release) { r.Targets = "linux/amd64,linux/arm64" },
		"TUNING applies":     func(r *release) { r.Tuning = "tuning.yaml" },
		"absent.yaml":        func(r *release) { r.Spec = "absent.yaml" },
		"no kernel is asked": func(r *release) { r.Spec = "empty.yaml" },
		"wrong.yaml:2:":      func(r *release) { r.Spec = "wrong.yaml" },
	} {
		r := release{Version: "v1.0.0", Targets: "linux/amd64", Output: "dist"}
		change(&r)
		if err := r.run(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := os.Stat("dist"); err == nil {
		t.Error("a failed release made its folder")
	}
}

func TestArchivesHoldNothingOfTheMachine(t *testing.T) {
	unzipped := must(gzip.NewReader(bytes.NewReader(must(pack("top", []file{{"kerf", 0o755, []byte("code")}})))))
	h := must(tar.NewReader(unzipped).Next())
	if h.Name != "top/kerf" || h.Mode != 0o755 || h.Uid != 0 || h.Uname != "" || !h.ModTime.Equal(fileTime) || !unzipped.ModTime.IsZero() {
		t.Errorf("got %+v in %+v", h, unzipped.Header)
	}
}

func TestTermsAreThoseOfLinkedFolders(t *testing.T) {
	root := t.TempDir()
	c := component{root, map[string]bool{root: true, filepath.Join(root, "linked"): true}}
	if _, err := c.terms("m"); err == nil {
		t.Error("a module with no licence is shipped")
	}
	wanted := map[string]bool{
		"LICENSE.md": true, "UNLICENSE": true, "NOTICE": true, "THIRD_PARTY_LICENSES/Cephes": true, "linked/COPYING": true,
		"license.go": false, "README.md": false, "other/LICENSE": false,
	}
	for name := range wanted {
		put(filepath.Join(root, name), "text of "+name)
	}
	text := string(must(c.terms("m")))
	for name, want := range wanted {
		if strings.Contains(text, "m: "+name+"\n\ntext of "+name) != want {
			t.Errorf("%s: included is not %v", name, want)
		}
	}
}
