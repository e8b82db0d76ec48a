package server

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"

	"github.com/kerf/kerf/internal/runtime/access"
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/cpu"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/metrics"
	"github.com/kerf/kerf/internal/runtime/toolcall"
)

// The tiny model's tokens are the 256 bytes, two pairs of them, and three special ones.
const (
	tinyContext = 512
	tinyVocab   = 261
	endToken    = 258
	tinyConfig  = `{"architectures": ["LlamaForCausalLM"], "num_hidden_layers": 1, "hidden_size": 64, "head_dim": 64,
		"intermediate_size": 64, "num_attention_heads": 1, "num_key_value_heads": 1, "vocab_size": 261,
		"max_position_embeddings": 512, "eos_token_id": 258}`
	tinyTemplate = `{% if tools %}{{ tools | tojson }} in <tool_call>{% endif %}` +
		`{% for m in messages %}{{ m.role }}:{{ m.reasoning }}{{ m.reasoning_content }}{{ m.content }}{% if m.tool_calls %}{{ m.tool_calls[0].function | tojson }}{% endif %}<end>{% endfor %}` +
		`{% if add_generation_prompt %}assistant:{% endif %}`
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tinyTokenizer(t testing.TB) string {
	vocab, spare := map[string]int{"ab": 256, "aÃ": 257}, rune(256)
	for b := range rune(256) {
		if b == ' ' || !unicode.IsPrint(b) {
			vocab[string(spare)] = int(b)
			spare++
		} else {
			vocab[string(b)] = int(b)
		}
	}
	spelled, err := json.Marshal(vocab)
	must(t, err)
	return `{"added_tokens": [{"id": 258, "content": "<end>", "special": true}, {"id": 259, "content": "<tool_call>", "special": true},
		{"id": 260, "content": "</tool_call>", "special": true}], "decoder": {"type": "ByteLevel"},
		"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false},
		"model": {"type": "BPE", "merges": ["a b", "a Ã"], "vocab": ` + string(spelled) + `}}`
}

// site is a server on loopback.
type site struct {
	*Server
	t      testing.TB
	url    string
	client *http.Client
	log    lockedText
	// terminate starts the drain, and wait returns what Serve did.
	terminate func()
	wait      func() error
}

// setup is what a test may change before a site starts.
type setup struct {
	engine    engine.Options
	limits    Limits
	maxQueued int
	pins      Pins
	noText    bool
	adapters  Adapters
	toolStyle toolcall.Style
	// config is added to the fields of the model's.
	config string
}

func start(t testing.TB, changes ...func(*setup)) *site {
	t.Helper()
	set := setup{
		toolStyle: toolcall.Hermes,
		engine: engine.Options{
			Model: t.TempDir(), Device: engine.CPU, RandomWeights: true, Threads: 1, PrefixCache: true, Limits: batch.Limits{Sequences: 16},
		},
		limits: Limits{BodyBytes: 1 << 20, Choices: 64, Sequences: 128, ReadTimeout: time.Minute, WriteTimeout: time.Minute, DrainTimeout: time.Minute},
	}
	for _, change := range changes {
		change(&set)
	}
	s := &site{t: t, client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}}
	config := set.open(t)
	config.Log = slog.New(slog.NewTextHandler(&s.log, nil))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	ctx, terminate := context.WithCancel(context.Background())
	s.Server, s.url, s.terminate = New(config), "http://"+listener.Addr().String(), terminate
	s.wait = sync.OnceValue(inBackground(func() error { return s.Serve(ctx, listener) }))
	t.Cleanup(func() {
		s.client.CloseIdleConnections()
		terminate()
		_ = s.wait()
	})
	return s
}

func (set *setup) open(t testing.TB) Config {
	t.Helper()
	for name, text := range map[string]string{
		"config.json": "{" + set.config + tinyConfig[1:], "generation_config.json": `{"do_sample": false}`,
		"chat_template.jinja": tinyTemplate, "tokenizer.json": tinyTokenizer(t),
	} {
		must(t, os.WriteFile(filepath.Join(set.engine.Model, name), []byte(text), 0o600))
	}
	model, err := engine.Open(t.Context(), set.engine)
	must(t, err)
	running, err := model.Start(t.Context(), nil)
	must(t, err)
	t.Cleanup(func() { must(t, running.Close()) })
	config := Config{
		Names: []string{"org/tiny", "alias"}, Model: model, Service: running.Serve(engine.ServiceOptions{MaxQueued: set.maxQueued}),
		Limits: set.limits, Pins: set.pins, ToolStyle: set.toolStyle,
	}
	described := metrics.Config{Context: tinyContext}
	if config.Adapters = set.adapters; running.Adapters != nil {
		config.Adapters.Manager, described.Adapters = running.Adapters, running.Adapters.Usage
	}
	config.Metrics = metrics.New("org/tiny", described, config.Service.Stats)
	config.Guard, err = access.FromEnvironment()
	must(t, err)
	if !set.noText {
		config.Text, err = model.Text(t.Context())
		must(t, err)
		config.Template, err = config.Text.Template()
		must(t, err)
	}
	return config
}

func inBackground[T any](run func() T) (wait func() T) {
	done := make(chan T, 1)
	go func() { done <- run() }()
	return func() T { return <-done }
}

type lockedText struct {
	mu   sync.Mutex
	text strings.Builder
	off  bool
}

func (l *lockedText) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.off {
		return len(p), nil
	}
	return l.text.Write(p)
}

func (l *lockedText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// puppet is a CPU back end whose draws a test can change, hold up or fail.
type puppet struct {
	backend.Backend
	backend.Adaptable
	after func([]batch.Sampled) error
}

func (p *puppet) Step(step *batch.Step) ([]batch.Sampled, error) {
	drawn, err := p.Backend.Step(step)
	if err != nil {
		return nil, err
	}
	return drawn, p.after(drawn)
}

func afterEachStep(after func([]batch.Sampled) error) func(*setup) {
	return func(set *setup) {
		set.engine.NewCPU = func(config backend.Config) (backend.Backend, error) {
			b, err := cpu.New(config, 1)
			return &puppet{b, b, after}, err
		}
	}
}

// gate lets a step end for each value sent to it, failing if that is an error, and all once it is closed.
type gate chan error

func startGated(t *testing.T, changes ...func(*setup)) (s *site, g gate, open func()) {
	g = make(gate)
	s = start(t, append(changes, afterEachStep(func([]batch.Sampled) error { return <-g }))...)
	open = sync.OnceFunc(func() { close(g) })
	t.Cleanup(open)
	return s, g, open
}

// startScripted returns a site whose model says what it was last told to, and then ends.
func startScripted(t *testing.T, changes ...func(*setup)) (s *site, say func(string)) {
	var mu sync.Mutex
	var script []int32
	s = start(t, append(changes, afterEachStep(func(drawn []batch.Sampled) error {
		mu.Lock()
		defer mu.Unlock()
		for i := range drawn {
			if drawn[i].Token = endToken; len(script) > 0 {
				drawn[i].Token, script = script[0], script[1:]
			}
		}
		return nil
	}))...)
	return s, func(text string) {
		s.awaitIdle()
		tokens, err := s.Text.Encode(text, false)
		must(t, err)
		mu.Lock()
		defer mu.Unlock()
		script = tokens
	}
}

// await polls for a state. Its limit only keeps a broken test from hanging.
func await(t testing.TB, what string, reached func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !reached(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

func (s *site) awaitIdle() {
	s.t.Helper()
	await(s.t, "an idle engine with no page in use", func() bool {
		stats := s.Service.Stats()
		return stats.Running+stats.Waiting+stats.PagesInUse == 0
	})
}

func (s *site) send(ctx context.Context, method, path, body string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, s.url+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	return s.client.Do(request)
}

func (s *site) call(method, path, body string) (status int, reply string) {
	s.t.Helper()
	response, err := s.send(s.t.Context(), method, path, body)
	must(s.t, err)
	defer response.Body.Close()
	if challenge := response.Header.Get("WWW-Authenticate"); (challenge == "Bearer") != (response.StatusCode == http.StatusUnauthorized) {
		s.t.Errorf("%s: status %d has the challenge %q", path, response.StatusCode, challenge)
	}
	data, err := io.ReadAll(response.Body)
	must(s.t, err)
	return response.StatusCode, string(data)
}

// wire is a reply or an event of either route, declared apart from the server's own types.
type wire struct {
	Model   string
	Choices []wireChoice
	Usage   *struct {
		Prompt     int `json:"prompt_tokens"`
		Completion int `json:"completion_tokens"`
		Details    struct {
			Cached int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
	Error *struct{ Message, Type, Param, Code string }
}

type wireChoice struct {
	Index          int
	Text           string
	Message, Delta struct{ Content string }
	Finish         string  `json:"finish_reason"`
	StopReason     any     `json:"stop_reason"`
	TokenIDs       []int32 `json:"token_ids"`
	Ranks          []int
	Logprobs       struct {
		Tokens  []string
		Values  []*float64           `json:"token_logprobs"`
		Top     []map[string]float64 `json:"top_logprobs"`
		Offsets []int                `json:"text_offset"`
	}
}

const (
	textPath = "/v1/completions"
	chatPath = "/v1/chat/completions"
)

func (s *site) post(path, format string, args ...any) (reply wire) {
	s.t.Helper()
	status, text := s.call(http.MethodPost, path, fmt.Sprintf(format, args...))
	if status != http.StatusOK {
		s.t.Fatalf("status %d: %s", status, text)
	}
	must(s.t, json.Unmarshal([]byte(text), &reply))
	return reply
}

// events is a stream that is being read.
type events struct {
	io.Closer
	lines *bufio.Scanner
}

func (s *site) open(ctx context.Context, path, body string) (*events, error) {
	response, err := s.send(ctx, http.MethodPost, path, body)
	if err != nil {
		return nil, err
	}
	if kind := response.Header.Get("Content-Type"); response.StatusCode != http.StatusOK || kind != "text/event-stream" {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("status %d with %s: %s", response.StatusCode, kind, text)
	}
	lines := bufio.NewScanner(response.Body)
	lines.Buffer(nil, 1<<20)
	return &events{response.Body, lines}, nil
}

func (s *site) stream(format string, args ...any) *events {
	s.t.Helper()
	e, err := s.open(s.t.Context(), textPath, fmt.Sprintf(format, args...))
	must(s.t, err)
	return e
}

// next returns nil at [DONE].
func (e *events) next() (*wire, error) {
	if !e.lines.Scan() {
		return nil, fmt.Errorf("the stream ended without [DONE]: %w", e.lines.Err())
	}
	data, ok := strings.CutPrefix(e.lines.Text(), "data: ")
	if !ok || !e.lines.Scan() || e.lines.Text() != "" {
		return nil, fmt.Errorf("%q is not a whole event", data)
	}
	if data == "[DONE]" {
		e.lines.Scan() // to the end, so that the connection is used again
		return nil, nil
	}
	event := &wire{}
	return event, json.Unmarshal([]byte(data), event)
}

// rest adds up the remaining events into what a plain reply would be.
func (e *events) rest() (total wire, err error) {
	defer e.Close()
	for {
		event, err := e.next()
		if event == nil || err != nil {
			return total, err
		}
		total.Model, total.Usage, total.Error = event.Model, event.Usage, event.Error
		for _, c := range event.Choices {
			for len(total.Choices) <= c.Index {
				total.Choices = append(total.Choices, wireChoice{Index: len(total.Choices)})
			}
			if total.Choices[c.Index].Finish != "" {
				return total, fmt.Errorf("choice %d goes on after its end", c.Index)
			}
			total.Choices[c.Index].add(&c)
		}
	}
}

func (c *wireChoice) add(part *wireChoice) {
	c.Text, c.Message.Content = c.Text+part.Text, c.Message.Content+part.Delta.Content
	c.Finish, c.StopReason, c.TokenIDs = part.Finish, part.StopReason, append(c.TokenIDs, part.TokenIDs...)
	c.Ranks = append(c.Ranks, part.Ranks...)
	l, more := &c.Logprobs, &part.Logprobs
	l.Tokens, l.Values = append(l.Tokens, more.Tokens...), append(l.Values, more.Values...)
	l.Top, l.Offsets = append(l.Top, more.Top...), append(l.Offsets, more.Offsets...)
}

// refused checks that a request fails in OpenAI's shape.
func (s *site) refused(method, path, body string, wantStatus int, wantCode, wantParam string) {
	s.t.Helper()
	status, text := s.call(method, path, body)
	var reply wire
	if json.Unmarshal([]byte(text), &reply) != nil || reply.Error == nil {
		s.t.Errorf("%s %.200s: status %d with no error: %.200s", path, body, status, text)
		return
	}
	e := reply.Error
	if status != wantStatus || e.Code != wantCode || e.Param != wantParam || e.Type == "" || e.Message == "" {
		s.t.Errorf("%s %.200s: got %d %+v, want %d %s for %q", path, body, status, *e, wantStatus, wantCode, wantParam)
	}
}
