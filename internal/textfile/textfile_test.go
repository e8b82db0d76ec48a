package textfile

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func save(t *testing.T, data string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "note.txt")
	if err := os.WriteFile(path, []byte(data), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestReadGivesTheSameTextInEveryMarkedEncoding(t *testing.T) {
	for name, data := range map[string]string{
		"UTF-8":          "é\r\n",
		"UTF-8 with BOM": "\xef\xbb\xbfé\r\n",
		"UTF-16 LE":      "\xff\xfe\xe9\x00\r\x00\n\x00",
		"UTF-16 BE":      "\xfe\xff\x00\xe9\x00\r\x00\n",
	} {
		got, err := Read(save(t, data), math.MaxInt64)
		if err != nil || string(got) != "é\r\n" {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestReadLimit(t *testing.T) {
	path := save(t, "12345")
	if got, err := Read(path, 5); err != nil || string(got) != "12345" {
		t.Errorf("at the limit: got %q, %v", got, err)
	}
	if _, err := Read(path, 4); err == nil || !strings.Contains(err.Error(), "limit of 4 B") {
		t.Errorf("past the limit: got %v", err)
	}
}

func TestReadErrors(t *testing.T) {
	path := save(t, "caf\xe9 noir")
	if _, err := Read(path, 100); !errors.Is(err, ErrEncoding) || !strings.Contains(err.Error(), path) {
		t.Errorf("Latin-1: got %v", err)
	}
	if _, err := Read(path+".absent", 100); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("missing file: got %v", err)
	}
}

func TestAMarkDoesNotExcuseInvalidBytes(t *testing.T) {
	for _, data := range []string{"\xef\xbb\xbfcaf\xe9 noir", "\xef\xbb\xbfcaf\xc3"} {
		if got, err := Decode([]byte(data)); !errors.Is(err, ErrEncoding) {
			t.Errorf("%q: got %q, %v", data, got, err)
		}
	}
}

func TestLongTextSurvivesTheBuffers(t *testing.T) {
	text := strings.Repeat("é€🙂", 5000)
	if got, err := Decode([]byte("\ufeff" + text)); err != nil || string(got) != text {
		t.Errorf("got %d bytes of %d, %v", len(got), len(text), err)
	}
}

func TestALinkToNothingIsNotAnAbsentFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.json")
	if err := os.Symlink("blob", path); err != nil {
		t.Skip(err)
	}
	if _, err := Read(path, 100); err == nil || errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "link to blob") {
		t.Errorf("got %v", err)
	}
}
