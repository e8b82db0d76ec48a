package safetensors

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// file lays out a header and data by hand, apart from Write.
func file(header, data string) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + data
}

func folder(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(data), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func expectTensors(t *testing.T, dir string, want map[string]Tensor) {
	t.Helper()
	checkpoint, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]Tensor{}
	for _, name := range checkpoint.Names() {
		got[name], _ = checkpoint.Tensor(name)
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Error(diff)
	}
	for range 2 {
		if err := checkpoint.Close(); err != nil {
			t.Error(err)
		}
	}
}

func TestOpenShardsWithAnyDType(t *testing.T) {
	dir := folder(t, map[string]string{
		IndexFile: "\ufeff" + `{"metadata": {}, "weight_map": {"a": "one", "b": "two", "c": "two"}}` + "\r\n",
		"one":     file(`{"__metadata__":{"k":"v"},"a":{"dtype":"BF16","shape":[1,2],"data_offsets":[0,4]}} `, "wxyz"),
		"two": file(`{"b":{"dtype":"F8_E4M3","shape":[2],"data_offsets":[1,3]},`+
			`"c":{"dtype":"FUTURE","shape":[8],"data_offsets":[0,1]}}`, "123"),
	})
	expectTensors(t, dir, map[string]Tensor{
		"a": {BF16, []int{1, 2}, []byte("wxyz")},
		"b": {"F8_E4M3", []int{2}, []byte("23")},
		"c": {"FUTURE", []int{8}, []byte("1")},
	})
}

func TestWriteRoundTripsAndAligns(t *testing.T) {
	tensors := map[string]Tensor{
		"half":   {F16, []int{3}, []byte("abcdef")},
		"scalar": {F32, nil, []byte("WXYZ")},
		"empty":  {F32, []int{0, 5}, nil},
	}
	path := filepath.Join(t.TempDir(), SingleFile)
	if err := Write(path, tensors); err != nil {
		t.Fatal(err)
	}
	expectTensors(t, filepath.Dir(path), tensors)
	if data, _ := os.ReadFile(path); strings.Index(string(data), "WXYZ")%4 != 0 {
		t.Errorf("the F32 tensor is not aligned in %q", data)
	}
	if err := Write(path, map[string]Tensor{"bad": {F32, []int{2}, []byte("1234")}}); err == nil {
		t.Error("a tensor with too little data was written")
	}
	expectTensors(t, filepath.Dir(path), tensors)
}

func TestOpenErrors(t *testing.T) {
	type files = map[string]string
	single := func(fields string) files { return files{SingleFile: file(`{"a":{`+fields+`}}`, "1234")} }
	index := func(shard string) string { return `{"weight_map":{"a":"` + shard + `"}}` }
	for _, c := range []struct {
		want  string
		files files
	}{
		{"has no weights", nil},
		{"PyTorch pickle", files{"pytorch_model.bin": ""}},
		{"consolidated.safetensors is not read", files{"consolidated.safetensors": ""}},
		{"is GGUF", files{"q4.gguf": ""}},
		{IndexFile + " is missing", files{"model-00001-of-00002.safetensors": ""}},
		{"Git LFS pointer", files{SingleFile: "version https://git-lfs.github.com/spec/v1\noid sha256:0\n"}},
		{"not a safetensors file", files{SingleFile: "<!DOCTYPE html>"}},
		{"header is damaged", files{SingleFile: file("{", "")}},
		{"needs 8 bytes but has 4", single(`"dtype":"F32","shape":[2],"data_offsets":[0,4]`)},
		{"no dtype", single(`"shape":[1],"data_offsets":[0,4]`)},
		{"not a range", single(`"dtype":"F32","shape":[1],"data_offsets":[4,0]`)},
		{"not a range", single(`"dtype":"F32","shape":[1]`)},
		{"damaged header entry", single(`"dtype":"F32","shape":[1],"data_offsets":[-4,0]`)},
		{"truncated", single(`"dtype":"F32","shape":[1],"data_offsets":[0,18446744073709551615]`)},
		{"impossible", single(`"dtype":"F32","shape":[-1,-1],"data_offsets":[0,4]`)},
		{"impossible", single(`"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]`)},
		{"overlaps", single(`"dtype":"U8","shape":[3],"data_offsets":[0,3]},"b":{"dtype":"U8","shape":[2],"data_offsets":[2,4]`)},
		{"shard one is missing", files{IndexFile: index("one")}},
		{`lacks tensor "a"`, files{IndexFile: index("one"), "one": file("{}", "")}},
		{"not a file inside", files{IndexFile: index("../one")}},
		{"not a file inside", files{IndexFile: index("/one")}},
		{"lists no tensors", files{IndexFile: "{}"}},
	} {
		if _, err := Open(folder(t, c.files)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("want %q, got %v", c.want, err)
		}
	}
}

func TestEveryTruncationIsNamed(t *testing.T) {
	whole := file(`{"a":{"dtype":"F16","shape":[2],"data_offsets":[0,4]}}`, "1234")
	for size := range len(whole) {
		_, err := Open(folder(t, map[string]string{SingleFile: whole[:size]}))
		if err == nil || !strings.Contains(err.Error(), "truncated") {
			t.Errorf("%d bytes: got %v", size, err)
		}
	}
}

func TestALinkToNothingIsNamed(t *testing.T) {
	dir := t.TempDir()
	if err := os.Symlink("blob", filepath.Join(dir, SingleFile)); err != nil {
		t.Skip(err)
	}
	if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), "link to blob") {
		t.Errorf("got %v", err)
	}
}
