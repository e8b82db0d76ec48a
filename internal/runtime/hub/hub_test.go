package hub

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

func expectRequests(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("requests %q, want %q", got, want)
	}
}

func TestFillsTheStandardCache(t *testing.T) {
	f := newFakeHub(t)
	var progress strings.Builder
	dir, err := Resolve(t.Context(), model, all, &progress)
	if err != nil || dir != filepath.Join(f.cache, "snapshots", f.commit) {
		t.Fatalf("got %q, %v", dir, err)
	}
	for path, want := range map[string]string{
		"refs/main":                                      f.commit,
		"blobs/" + sha256Of(weightData):                  weightData,
		"blobs/" + gitHashOf(f.files[configFile]):        f.files[configFile],
		"snapshots/" + f.commit + "/" + weights:          weightData,
		".no_exist/" + f.commit + "/chat_template.jinja": "",
	} {
		expectFile(t, filepath.Join(f.cache, path), want)
	}
	if !strings.Contains(progress.String(), "Downloading model.safetensors (10 kB)") {
		t.Errorf("progress: %q", progress.String())
	}
	f.take("")
	f.resolve(model, all, weights, "tokenizer_config.json")
	expectRequests(t, f.take(""), "HEAD hub config.json")
	f.resolve(model+"@"+f.commit, all, weights)
	expectRequests(t, f.take(""))
}

func TestFetchesOnlyWhatIsWanted(t *testing.T) {
	f := newFakeHub(t)
	f.resolve(model+"@refs/pr/1", Config, configFile)
	expectRequests(t, f.take("GET"), "GET hub config.json")
	expectFile(t, filepath.Join(f.cache, "refs/refs/pr/1"), f.commit)
}

func TestShards(t *testing.T) {
	f := newFakeHub(t)
	const index = "model.safetensors.index.json"
	delete(f.files, weights)
	f.files["a.safetensors"], f.files["sub/b.safetensors"] = "first", "second"
	f.files[index] = `{"weight_map": {"x": "a.safetensors", "y": "sub/b.safetensors", "z": "a.safetensors"}}`
	f.resolve(model, Weights, index, "a.safetensors", "sub/b.safetensors")

	for digit, c := range [][2]string{
		{`{"weight_map": {"x": "c.safetensors"}}`, "the model has no c.safetensors"},
		{`{"weight_map": {"x": "../../c.safetensors"}}`, "not a file inside"},
	} {
		f.change(func() { f.commit, f.files[index] = strings.Repeat(strconv.Itoa(digit), 40), c[0] })
		f.fail(model, Weights, c[1])
	}
}

func TestNewCommitReusesBlobsAndMovesTheRefLast(t *testing.T) {
	f := newFakeHub(t)
	f.resolve(model, all)
	f.change(func() { f.commit, f.files[configFile] = strings.Repeat("b", 40), "{}" })
	f.take("")
	f.resolve(model, all, configFile, weights)
	expectRequests(t, f.take("GET"), "GET hub config.json")

	f.change(func() { f.commit, f.files[weights] = strings.Repeat("c", 40), "newer" })
	f.onWeights(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	f.fail(model, all, "HTTP 502")
	expectFile(t, filepath.Join(f.cache, "refs/main"), strings.Repeat("b", 40))
}

func TestReadingANewConfigKeepsTheModelUsableOffline(t *testing.T) {
	f := newFakeHub(t)
	old := f.resolve(model, all)
	f.change(func() { f.commit = strings.Repeat("b", 40) })
	if dir := f.resolve(model, Config); dir == old {
		t.Error("the old commit was served")
	}
	t.Setenv("HF_HUB_OFFLINE", "1")
	f.resolve(model, all, weights)

	t.Setenv("HF_HUB_OFFLINE", "")
	f.resolve(model+"@"+f.commit, all)
	f.resolve(model, Config)
	expectFile(t, filepath.Join(f.cache, "refs/main"), f.commit)
}

func TestCompletesACommitThatAnotherProgramFetchedInPart(t *testing.T) {
	f := newFakeHub(t)
	f.files["chat_template.jinja"] = "template"
	put(t, filepath.Join(f.cache, "snapshots", f.commit, "tokenizer.json"), f.files["tokenizer.json"])
	f.resolve(model+"@"+f.commit, Tokenizer, "chat_template.jinja")
}

func TestServesFromTheCacheWithoutTheServer(t *testing.T) {
	for why, cutOff := range map[string]func(*fakeHub){
		"HF_HUB_OFFLINE": func(f *fakeHub) { f.t.Setenv("HF_HUB_OFFLINE", "yes") },
		"cannot be reached": func(f *fakeHub) {
			f.intercept = func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) }
		},
		"HTTP 503": func(f *fakeHub) {
			f.intercept = func(w http.ResponseWriter, _ *http.Request) bool { return refuse(w, http.StatusServiceUnavailable, "") }
		},
	} {
		t.Run(why, func(t *testing.T) {
			f := newFakeHub(t)
			cutOff(f)
			f.fail(model, Config, why)
			// huggingface_hub leaves plain files like this where there are no symbolic links.
			put(t, filepath.Join(f.cache, "refs/main"), f.commit)
			put(t, filepath.Join(f.cache, "snapshots", f.commit, configFile), f.files[configFile])
			f.resolve(model, Config, configFile)
			f.fail(model, Weights, "the cached copy has no safetensors")
			if why == "HF_HUB_OFFLINE" {
				expectRequests(t, f.take(""))
			}
		})
	}
}

// cutAfter sends the start of the weights under the whole file's length.
func cutAfter(w http.ResponseWriter, count int) {
	w.Header().Set("Content-Length", strconv.Itoa(len(weightData)))
	_, _ = io.WriteString(w, weightData[:count])
	w.(http.Flusher).Flush()
}

func TestResumesAfterABrokenOrStalledConnection(t *testing.T) {
	for _, stalls := range []bool{false, true} {
		f := newFakeHub(t)
		t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.5")
		f.onWeights(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Range") != "" {
				f.serveStorage(w, r)
				return
			}
			if cutAfter(w, 4000); stalls {
				<-r.Context().Done()
			}
		})
		f.resolve(model, Weights, weights)
		if got := f.take("GET storage"); !slices.Contains(got, "GET storage model.safetensors bytes=4000-") {
			t.Errorf("stalls %v: requests %q", stalls, got)
		}
	}
}

func TestResumesWhatAnEarlierRunLeft(t *testing.T) {
	const whole, rest = "GET storage model.safetensors", "GET storage model.safetensors bytes=7-"
	for name, c := range map[string]struct {
		left        string
		ignoreRange bool
		want        []string
	}{
		"a good start":     {left: weightData[:7], want: []string{rest}},
		"a damaged start":  {left: "damaged", want: []string{rest, whole}},
		"everything":       {left: weightData},
		"too much":         {left: weightData + "!", want: []string{whole}},
		"no range support": {left: weightData[:7], ignoreRange: true, want: []string{rest}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFakeHub(t)
			if c.ignoreRange {
				f.onWeights(func(w http.ResponseWriter, _ *http.Request) { cutAfter(w, len(weightData)) })
			}
			put(t, filepath.Join(f.cache, "blobs", sha256Of(weightData)+".incomplete"), c.left)
			f.resolve(model, Weights, weights)
			expectRequests(t, f.take("GET storage"), c.want...)
		})
	}
}

func TestCancellingStopsADownload(t *testing.T) {
	f := newFakeHub(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	f.onWeights(func(w http.ResponseWriter, r *http.Request) {
		cutAfter(w, 10)
		cancel()
		<-r.Context().Done()
	})
	if _, err := Resolve(ctx, model, Weights, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestWrongContentNeverEntersTheCache(t *testing.T) {
	f := newFakeHub(t)
	f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodGet {
			_, _ = io.WriteString(w, `{"a": 2}`)
		}
		return r.Method == http.MethodGet
	}
	f.fail(model, Config, "checksum")
	for _, data := range []string{"X" + weightData[1:], weightData + "more"} {
		f.onWeights(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, data) })
		f.fail(model, Weights, "checksum")
	}
	if blobs, _ := os.ReadDir(filepath.Join(f.cache, "blobs")); len(blobs) != 0 {
		t.Errorf("the cache holds %v", blobs)
	}
}

func TestConcurrentCallersDownloadOnce(t *testing.T) {
	f := newFakeHub(t)
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			if _, err := Resolve(t.Context(), model, Weights, nil); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	expectRequests(t, f.take("GET storage"), "GET storage model.safetensors")
}

func TestTheTokenGoesToTheEndpointAlone(t *testing.T) {
	for _, token := range []string{"from-file", "from-variable"} {
		f := newFakeHub(t)
		put(t, filepath.Join(os.Getenv("HF_HOME"), "token"), "\ufefffrom-file\r\n")
		if token == "from-variable" {
			t.Setenv("HF_TOKEN", token)
		}
		f.resolve(model, Weights, weights)
		expectRequests(t, f.take("GET"), "GET hub model.safetensors Bearer "+token, "GET storage model.safetensors")
	}
}

func TestFollowsARenamedModel(t *testing.T) {
	f := newFakeHub(t)
	f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		rest, renamed := strings.CutPrefix(r.URL.Path, "/old/name")
		if renamed {
			w.Header().Set("Location", "/"+model+rest)
			w.WriteHeader(http.StatusTemporaryRedirect)
		}
		return renamed
	}
	f.resolve("old/name", all, configFile, weights)
}

func TestServerNamesCannotLeaveTheCache(t *testing.T) {
	for _, names := range [][2]string{{"../../outside", "abc"}, {strings.Repeat("a", 40), "../../outside"}, {"", ""}} {
		f := newFakeHub(t)
		f.intercept = func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("X-Repo-Commit", names[0])
			w.Header().Set("ETag", names[1])
			return true
		}
		f.fail(model, Config, "does not answer like a model hub")
		if written, _ := os.ReadDir(os.Getenv("HF_HOME")); len(written) != 0 {
			t.Errorf("%q: wrote %v", names, written)
		}
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	f := newFakeHub(t)
	delete(f.files, weights)
	f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		return strings.HasPrefix(r.URL.Path, "/org/gated/") && refuse(w, http.StatusUnauthorized, "GatedRepo")
	}
	for name, message := range map[string]string{
		model:                                "has no safetensors weights",
		"org/gated":                          "gated; accept its terms",
		"modles/tiny":                        "no such folder, and no such model",
		model + "@v9":                        `no branch, tag or commit "v9"`,
		model + "@../x":                      "is not a branch",
		model + "@":                          "is not a branch",
		"./absent":                           "neither a folder",
		"a/b/c":                              "neither a folder",
		"a--b/c":                             "neither a folder",
		"":                                   "neither a folder",
		filepath.Join(t.TempDir(), "absent"): "neither a folder",
		"hub_test.go":                        "is a file",
	} {
		f.fail(name, Weights, message)
	}
	t.Setenv("HF_ENDPOINT", "mirror")
	f.fail(model, Config, "HF_ENDPOINT")
}

func TestAFolderIsUsedAsItIs(t *testing.T) {
	f := newFakeHub(t)
	t.Chdir(t.TempDir())
	put(t, filepath.Join(model, configFile), "{}")
	if dir := f.resolve(model, all); dir != model {
		t.Errorf("got %q", dir)
	}
	expectRequests(t, f.take(""))
}

func TestCacheLocation(t *testing.T) {
	newFakeHub(t)
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	t.Setenv("HF_HOME", "")
	for _, c := range [][3]string{ // Each variable overrides those before it.
		{"XDG_CACHE_HOME", "", ".cache/huggingface/hub"},
		{"XDG_CACHE_HOME", filepath.Join(home, "xdg"), "xdg/huggingface/hub"},
		{"HF_HOME", "~/hf", "hf/hub"},
		{"HF_HUB_CACHE", "$HOME/models", "models"},
	} {
		t.Setenv(c[0], c[1])
		if s, err := readSettings(); err != nil || filepath.Clean(s.cacheDir) != filepath.Join(home, c[2]) {
			t.Errorf("%s=%s: got %q, %v", c[0], c[1], s.cacheDir, err)
		}
	}
}
