package kernel_test

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/runtime/kernel"
)

func must[T any](x T, err error) T {
	if err != nil {
		panic(err)
	}
	return x
}

func openAndVerify(files map[string][]byte) error {
	folder := fstest.MapFS{}
	for name, data := range files {
		folder[name] = &fstest.MapFile{Data: data}
	}
	lib, err := kernel.Open(folder)
	if err != nil {
		return err
	}
	return lib.Verify()
}

func replace(data []byte, old, with string) []byte {
	return bytes.ReplaceAll(data, []byte(old), []byte(with))
}

func TestDamagedFolders(t *testing.T) {
	shipped := must(kernel.Open(generated.Files))
	manifest := must(json.MarshalIndent(kernel.Manifest{Version: 1, Kernels: []kernel.Kernel{*shipped.Kernel("embed")}}, "", ""))
	text, packed := must(kernel.ReadPTX(generated.Files, "embed")), must(fs.ReadFile(generated.Files, "embed.ptx.gz"))
	flipped := slices.Clone(packed)
	flipped[len(flipped)/2] ^= 1
	onWindows := func(data []byte) []byte { return append([]byte("\ufeff"), replace(data, "\n", "\r\n")...) }
	const plain, gzipped = "embed.ptx", "embed.ptx.gz"
	for name, c := range map[string]struct {
		manifest []byte
		file     string
		content  []byte
		want     string
	}{
		"whole":            {manifest, plain, text, ""},
		"whole and packed": {manifest, gzipped, packed, ""},
		"saved on Windows": {onWindows(manifest), plain, onWindows(text), ""},
		"edited by hand":   {manifest, plain, replace(regexp.MustCompile(`// PTX sha256.*`).ReplaceAll(text, nil), "sm_80", "sm_86"), ""},

		"newer":             {[]byte(`{"kernels": {"embed": 1}, "version": 2}`), plain, text, "version 2, from a newer Kerf"},
		"another program's": {[]byte(`{"name": "app"}`), plain, text, "not a folder written by"},
		"another chip": {
			replace(manifest, `"threads"`, `"arch": "sm_100a", "threads"`), plain, text, `built for "sm_100a", a chip that this Kerf does not know`,
		},
		"empty manifest": {nil, plain, text, "manifest.json is damaged"},
		"cut manifest":   {manifest[:len(manifest)/2], plain, text, "manifest.json is damaged"},
		"name as a path": {replace(manifest, `"embed"`, `"../embed"`), plain, text, "impossible name"},
		"lost kernel":    {replace(manifest, `"formats"`, `"sampler": ["lost"], "formats"`), plain, text, `names kernel "lost"`},
		"lost lister":    {replace(manifest, `"formats"`, `"paged": ["lost"], "formats"`), plain, text, `names kernel "lost"`},

		"no PTX":           {manifest, "other.ptx", text, "embed.ptx: file does not exist"},
		"empty PTX":        {manifest, plain, nil, "embed.ptx is damaged"},
		"cut in header":    {manifest, plain, text[:100], "embed.ptx is damaged"},
		"cut PTX":          {manifest, plain, text[:len(text)-2], "does not match the checksum"},
		"altered PTX":      {manifest, plain, replace(text, "sm_80", "sm_90"), "does not match the checksum in its header); delete it and run `kerfc build` again, or if you edited it, delete its `// PTX sha256` line"},
		"another kernel's": {manifest, plain, must(kernel.ReadPTX(generated.Files, "final_norm")), "it has no kernel embed"},
		"not gzip":         {manifest, gzipped, text, "embed.ptx.gz is damaged"},
		"cut gzip":         {manifest, gzipped, packed[:len(packed)-4], "embed.ptx.gz is damaged"},
		"altered gzip":     {manifest, gzipped, flipped, "embed.ptx.gz is damaged"},
	} {
		err := openAndVerify(map[string][]byte{kernel.ManifestFile: c.manifest, c.file: c.content})
		if c.want == "" && err != nil ||
			c.want != "" && (err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), "`kerfc build`")) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

// excerpt returns a manifest with one entry of each kind that has numbers.
func excerpt(shipped *kernel.Library) kernel.Manifest {
	a := shipped.Attention[slices.IndexFunc(shipped.Attention, func(a kernel.Attention) bool { return a.Keys == "int4" && a.Values == "int4" })]
	train := shipped.Trains[0]
	m := kernel.Manifest{
		Version: kernel.ManifestVersion, Attention: []kernel.Attention{a}, Trains: []kernel.Train{train},
		Formats: []kernel.Format{*shipped.Format("int4"), *shipped.Format("rope32")}, Decoders: []kernel.Decoder{{Weights: "bf16", Bits: 16}},
	}
	names := a.KernelNames()
	for _, tiling := range train.Tilings {
		names = append(names, tiling.Kernel)
	}
	for _, name := range names {
		k := *shipped.Kernel(name)
		k.Params = nil
		m.Kernels = append(m.Kernels, k)
	}
	return m
}

func TestEveryNumberHasARange(t *testing.T) {
	manifest := must(json.Marshal(excerpt(must(kernel.Open(generated.Files)))))
	open := func(data []byte) error {
		_, err := kernel.Open(fstest.MapFS{kernel.ManifestFile: {Data: data}})
		return err
	}
	must(0, open(manifest))
	for _, at := range regexp.MustCompile(`[:,\[]\d+`).FindAllIndex(manifest, -1) {
		for _, number := range []string{"-16", "1099511627776"} {
			if open(slices.Concat(manifest[:at[0]+1], []byte(number), manifest[at[1]:])) == nil {
				t.Errorf("%s is accepted after %s", number, manifest[max(0, at[0]-40):at[0]+1])
			}
		}
	}
}
