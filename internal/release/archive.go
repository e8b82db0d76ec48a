package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const versionVariable = "github.com/kerf/kerf/internal/cmdline.release"

var commands = []string{"./cmd/kerf", "./cmd/kerfc"}

// fixedSettings overrides what a user's environment could change in a binary.
var fixedSettings = []string{
	"CGO_ENABLED=0", "GOFLAGS=-trimpath -buildvcs=false", "GOAMD64=v1", "GOARM64=v8.0", "GOEXPERIMENT=", "GOFIPS140=off", "GOWORK=off",
}

// fileTime is that of every file in an archive.
var fileTime = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

type file struct {
	name string
	mode int64
	data []byte
}

// goFor runs the go command for a target.
func goFor(target string, args ...string) ([]byte, error) {
	system, processor, _ := strings.Cut(target, "/")
	cmd := exec.Command("go", args...)
	cmd.Env = slices.Concat(os.Environ(), fixedSettings, []string{"GOOS=" + system, "GOARCH=" + processor})
	return output(cmd)
}

func (r *release) archive(target string) (file, error) {
	files, err := r.binaries(target)
	if err != nil {
		return file{}, err
	}
	licence, err := os.ReadFile("LICENSE")
	if err != nil {
		return file{}, err
	}
	others, err := notices(target)
	if err != nil {
		return file{}, err
	}
	folder := "kerf-" + r.Version + "-" + strings.ReplaceAll(target, "/", "-")
	data, err := pack(folder, append(files, file{"LICENSE", 0o644, licence}, file{"NOTICES", 0o644, others}))
	return file{name: folder + ".tar.gz", data: data}, err
}

func (r *release) binaries(target string) (files []file, err error) {
	dir := filepath.Join(r.scratch, target)
	flags := []string{"build", "-overlay=" + r.overlay, "-ldflags=-s -w -X " + versionVariable + "=" + r.Version, "-o", dir + "/"}
	if _, err := goFor(target, append(flags, commands...)...); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		files = append(files, file{entry.Name(), 0o755, data})
	}
	return files, err
}

// pack returns a .tar.gz of one folder, with no owner or time of this machine.
func pack(folder string, files []file) ([]byte, error) {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	for _, f := range files {
		if err := archive.WriteHeader(&tar.Header{Name: folder + "/" + f.name, Mode: f.mode, Size: int64(len(f.data)), ModTime: fileTime}); err != nil {
			return nil, err
		}
		if _, err := archive.Write(f.data); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), compressor.Close())
	return packed.Bytes(), err
}
