package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/access"
	"github.com/kerf/kerf/internal/runtime/toolcall"
)

// serveInBackground returns a server's URL, and its log until then. At the test's end it must stop with status 0.
func serveInBackground(t *testing.T, args ...string) (url, startLog string) {
	t.Helper()
	log, logWriter := io.Pipe()
	ctx, stop := context.WithCancel(t.Context())
	status := make(chan int, 1)
	go func() {
		defer logWriter.Close()
		status <- execute(ctx, append([]string{"serve", "--device", "cpu", "--port", "0"}, args...), &console{out: io.Discard, log: logWriter})
	}()
	t.Cleanup(func() {
		stop()
		if got := <-status; got != 0 {
			t.Errorf("the exit status is %d", got)
		}
	})
	serving := regexp.MustCompile(`msg=serving url=(http://127\.0\.0\.1:\d+)`)
	for lines := bufio.NewScanner(log); lines.Scan(); t.Log(lines.Text()) {
		if match := serving.FindStringSubmatch(lines.Text()); match != nil {
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return match[1], startLog
		}
		startLog += lines.Text() + "\n"
	}
	t.Fatal("the server did not start")
	return "", ""
}

type served struct {
	Model   string
	Choices []struct{ Message struct{ Content string } }
	Usage   struct {
		Details struct {
			Cached int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
}

func postJSON(t *testing.T, url, body string) (reply served) {
	t.Helper()
	response, err := http.Post(url, "application/json", strings.NewReader(body))
	must(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	must(t, err)
	if response.StatusCode != http.StatusOK {
		t.Fatalf("status %d: %s", response.StatusCode, data)
	}
	must(t, json.Unmarshal(data, &reply))
	return reply
}

func TestServeAnswersAsRunDoes(t *testing.T) {
	const prompt = "a prompt that fills more than two pages"
	dir := tinyModel(t)
	writeFile(t, dir, "generation_config.json", `{"do_sample": true, "temperature": 1.5, "top_k": 9, "repetition_penalty": 1.2}`)
	want := results(t, dir, prompt, "--seed", "7", "--max-tokens", "30")[0].Text
	for flag, cached := range map[string]int{"--enable-prefix-caching": 32, "--no-enable-prefix-caching": 0} {
		url, _ := serveInBackground(t, dir, flag, "--served-model-name", "tiny", "--max-model-len", "100", "--max-num-seqs", "4",
			"--max-num-batched-tokens", "64", "--gpu-memory-utilization", "0.9", "--enable-auto-tool-choice", "--tool-call-parser", "hermes")
		for _, cached := range []int{0, cached} {
			reply := postJSON(t, url+"/v1/chat/completions", `{"messages": [{"role": "user", "content": "`+prompt+`"}], "seed": 7, "max_tokens": 30}`)
			if reply.Model != "tiny" || reply.Choices[0].Message.Content != want || reply.Usage.Details.Cached != cached {
				t.Errorf("%s: got %+v, want %q with %d cached", flag, reply, want, cached)
			}
		}
	}
}

func TestServeNeedsOnlyAConfigWithRandomWeights(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir, "config.json", tinyConfig)
	url, _ := serveInBackground(t, dir, "--random-weights")
	if reply := postJSON(t, url+"/v1/completions", `{"prompt": [[1, 2], [3]]}`); reply.Model != dir || len(reply.Choices) != 2 {
		t.Errorf("got %+v", reply)
	}
}

func TestServeWarnsOfACacheSmallerThanTheContext(t *testing.T) {
	dir := tinyModel(t)
	for memory, warns := range map[string]bool{"32KiB": true, "8MiB": false} {
		if _, log := serveInBackground(t, dir, "--max-model-len", "100", "--kv-memory", memory); strings.Contains(log, "cache_tokens=") != warns {
			t.Errorf("with %s the log is %q", memory, log)
		}
	}
}

func TestServeFindsMistakesBeforeItOpensTheModel(t *testing.T) {
	dir := t.TempDir()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	serve := func(args ...string) outcome {
		return kerf(t, "", append([]string{"serve", dir, "--port=0"}, args...)...)
	}
	for flag, want := range map[string]string{
		"--port=" + strconv.Itoa(taken.Addr().(*net.TCPAddr).Port): "choose another --host or --port",
		"--pin-system-prompt=" + filepath.Join(dir, "absent"):      "--pin-system-prompt",
		"--pin-system-prompt=" + writeFile(t, dir, "pin", "\r\n"):  "is empty",

		"--port=65536":                "--port is 65536",
		"--host=":                     "--host is empty",
		"--served-model-name=":        "--served-model-name is empty",
		"--gpu-memory-utilization=0":  "--gpu-memory-utilization is 0",
		"--gpu-memory-utilization=90": "--gpu-memory-utilization is 90",
		"--max-queued=0":              "--max-queued is 0",
		"--write-timeout=0s":          "--write-timeout is 0s",
		"--tenant-quota=4":            access.TenantKeyVariable,
		"--tool-call-parser=mistral":  "hermes",
		"--shape=qwen3-0.6b":          "not both",
	} {
		expectFailure(t, serve(flag), want)
	}
	expectFailure(t, kerf(t, "", "serve"), "give a MODEL")
	t.Setenv(access.TenantKeyVariable, "")
	expectFailure(t, serve(), "is set but empty")
}

func TestServeSamplesUnlessTheModelSaysOtherwise(t *testing.T) {
	for generation, temperature := range map[string]string{`{}`: "1", `{"do_sample": false}`: "0"} {
		dir := tinyModel(t)
		writeFile(t, dir, "generation_config.json", generation)
		url, _ := serveInBackground(t, dir)
		answer := func(extra string) string {
			body := `{"messages": [{"role": "user", "content": "hello"}], "seed": 7, "max_tokens": 30` + extra + `}`
			return postJSON(t, url+"/v1/chat/completions", body).Choices[0].Message.Content
		}
		if answer("") != answer(`, "temperature": `+temperature) || answer(`, "temperature": 0`) == answer(`, "temperature": 1`) {
			t.Errorf("with %s, the default temperature is not %s", generation, temperature)
		}
	}
}

func TestEveryToolCallParserNamesAStyle(t *testing.T) {
	flag, _ := reflect.TypeFor[serveCommand]().FieldByName("ToolCallParser")
	aliases := map[string]toolcall.Style{"glm47": toolcall.GLM, "qwen3_coder": toolcall.QwenXML}
	for name := range strings.SplitSeq(strings.TrimPrefix(flag.Tag.Get("enum"), "auto,"), ",") {
		style := (&serveCommand{ToolCallParser: name}).toolStyle(nil)
		if want, aliased := aliases[name]; style.Markers() == nil || aliased && style != want {
			t.Errorf("%q gave %q", name, style)
		}
	}
}

func TestTokenCountsAsInVLLM(t *testing.T) {
	for text, want := range map[string]tokenCount{"8192": 8192, "32k": 32000, "32K": 32768, "k": 0, "1kK": 0, "9e99K": 0} {
		var got tokenCount
		if err := got.UnmarshalText([]byte(text)); got != want || (err == nil) != (want != 0) {
			t.Errorf("%q gave %d, %v; want %d", text, got, err, want)
		}
	}
}
