package hub

import (
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	model   = "org/tiny"
	weights = "model.safetensors"
	all     = Config | Tokenizer | Weights
)

var weightData = strings.Repeat("0123456789", 1000)

func TestMain(m *testing.M) {
	retryPause = 0
	os.Exit(m.Run())
}

// fakeHub answers as the hub does: small files itself, and weights by a redirect to a storage server.
type fakeHub struct {
	t            *testing.T
	hub, storage *httptest.Server
	cache        string

	mu        sync.Mutex
	commit    string
	files     map[string]string
	requests  []string                                          // "METHOD HOST FILE RANGE AUTHORIZATION"
	intercept func(w http.ResponseWriter, r *http.Request) bool // true: it has answered
}

func newFakeHub(t *testing.T) *fakeHub {
	f := &fakeHub{t: t, commit: strings.Repeat("a", 40), files: map[string]string{
		configFile: `{"a": 1}`, "tokenizer.json": `{"b": 2}`, "tokenizer_config.json": "", weights: weightData,
	}}
	f.hub, f.storage = f.start("hub", f.serveHub), f.start("storage", f.serveStorage)
	for _, variable := range []string{
		"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH",
		"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT",
	} {
		t.Setenv(variable, "")
	}
	home := t.TempDir()
	t.Setenv("HF_HOME", home)
	t.Setenv("HF_ENDPOINT", f.hub.URL+"/")
	f.cache = filepath.Join(home, "hub", "models--org--tiny")
	return f
}

func (f *fakeHub) start(host string, serve http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.requests = append(f.requests, strings.Join(strings.Fields(fmt.Sprintln(
			r.Method, host, filepath.Base(r.URL.Path), r.Header.Get("Range"), r.Header.Get("Authorization"))), " "))
		if f.intercept == nil || !f.intercept(w, r) {
			serve(w, r)
		}
	}))
	f.t.Cleanup(server.Close)
	return server
}

func sha256Of(data string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(data))) }

func gitHashOf(data string) string {
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(data), data)))
}

func refuse(w http.ResponseWriter, status int, code string) bool {
	w.Header().Set("X-Error-Code", code)
	w.WriteHeader(status)
	return true
}

func (f *fakeHub) serveHub(w http.ResponseWriter, r *http.Request) {
	rest, ok := strings.CutPrefix(r.URL.EscapedPath(), "/"+model+"/resolve/")
	revision, name, _ := strings.Cut(rest, "/")
	if !ok {
		refuse(w, http.StatusUnauthorized, "RepoNotFound")
		return
	}
	if revision != "main" && revision != "refs%2Fpr%2F1" && revision != f.commit {
		refuse(w, http.StatusNotFound, "RevisionNotFound")
		return
	}
	w.Header().Set("X-Repo-Commit", f.commit)
	switch data, ok := f.files[name]; {
	case !ok:
		refuse(w, http.StatusNotFound, "EntryNotFound")
	case strings.HasSuffix(name, ".safetensors"):
		w.Header().Set("X-Linked-Etag", strconv.Quote(sha256Of(data)))
		w.Header().Set("X-Linked-Size", strconv.Itoa(len(data)))
		http.Redirect(w, r, f.storage.URL+"/"+name, http.StatusFound)
	default:
		w.Header().Set("ETag", "W/"+strconv.Quote(gitHashOf(data)))
		http.ServeContent(w, r, name, time.Time{}, strings.NewReader(data))
	}
}

func (f *fakeHub) serveStorage(w http.ResponseWriter, r *http.Request) {
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(f.files[r.URL.Path[1:]]))
}

// change alters the server between requests.
func (f *fakeHub) change(edit func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit()
}

// onWeights answers the storage server's requests.
func (f *fakeHub) onWeights(serve http.HandlerFunc) {
	f.change(func() {
		f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path != "/"+weights {
				return false
			}
			serve(w, r)
			return true
		}
	})
}

// take returns the requests since the last call that start with prefix.
func (f *fakeHub) take(prefix string) (found []string) {
	f.change(func() {
		for _, request := range f.requests {
			if strings.HasPrefix(request, prefix) {
				found = append(found, request)
			}
		}
		f.requests = nil
	})
	return found
}

// resolve expects success, and the named files to hold what the server has.
func (f *fakeHub) resolve(name string, want Want, files ...string) string {
	f.t.Helper()
	dir, err := Resolve(f.t.Context(), name, want, nil)
	if err != nil {
		f.t.Fatal(err)
	}
	for _, file := range files {
		expectFile(f.t, filepath.Join(dir, file), f.files[file])
	}
	return dir
}

func (f *fakeHub) fail(name string, want Want, message string) {
	f.t.Helper()
	if _, err := Resolve(f.t.Context(), name, want, nil); err == nil || !strings.Contains(err.Error(), message) {
		f.t.Errorf("%s: want an error with %q, got %v", name, message, err)
	}
}

func expectFile(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s holds %.40q (%v), want %.40q", path, got, err, want)
	}
}

func put(t *testing.T, path, text string) {
	t.Helper()
	if err := writeFile(path, text); err != nil {
		t.Fatal(err)
	}
}
