package server

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kerf/kerf/internal/runtime/access"
	"github.com/kerf/kerf/internal/runtime/adapter"
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/safetensors"
)

const (
	loadPath   = "/v1/load_lora_adapter"
	unloadPath = "/v1/unload_lora_adapter"
	scoredBody = `{"model": %q, "prompt": "a prompt that fills more than two pages", "max_tokens": 4, "logprobs": 1, "ignore_eos": true}`
)

func writeAdapter(t *testing.T, dir string, seed uint64) {
	t.Helper()
	random, file := rand.New(rand.NewPCG(seed, 0)), map[string]safetensors.Tensor{}
	for name, shape := range map[string][]int{"lora_A": {2, 64}, "lora_B": {64, 2}} {
		file["base_model.model.model.layers.0.self_attn.v_proj."+name+".weight"] = safetensors.Tensor{DType: safetensors.F32, Shape: shape, Data: make([]byte, 4*128)}
	}
	values := make([]float32, 128)
	for i := range values {
		values[i] = random.Float32() - 0.5
	}
	for _, tensor := range file {
		_, err := binary.Encode(tensor.Data, binary.LittleEndian, values)
		must(t, err)
	}
	must(t, os.MkdirAll(dir, 0o700))
	must(t, safetensors.Write(filepath.Join(dir, adapter.TensorsFile), file))
	must(t, os.WriteFile(filepath.Join(dir, adapter.ConfigFile), []byte(`{"peft_type": "LORA", "r": 2, "target_modules": ["v_proj"]}`), 0o600))
}

// withAdapters gives a site one slot, and a root with the folders 0, 1 and 2.
func withAdapters(t *testing.T, host int, admins ...string) func(*setup) {
	root := t.TempDir()
	for i := range 3 {
		writeAdapter(t, filepath.Join(root, strconv.Itoa(i)), uint64(i))
	}
	return func(set *setup) {
		set.engine.AdapterSlots, set.engine.HostAdapters = backend.AdapterSlots{Count: 1, Rank: 2}, host
		set.adapters = Adapters{Root: root, Admins: admins}
	}
}

func (s *site) change(path, format string, args ...any) string {
	s.t.Helper()
	status, text := s.call(http.MethodPost, path, fmt.Sprintf(format, args...))
	if status != http.StatusOK {
		s.t.Fatalf("status %d: %s", status, text)
	}
	return text
}

func (s *site) load(name, path string) string {
	s.t.Helper()
	return s.change(loadPath, `{"lora_name": %q, "lora_path": %q, "load_inplace": true}`, name, path)
}

func TestAModelsNamePicksItsAdapter(t *testing.T) {
	s := start(t, withAdapters(t, 1))
	base := s.post(textPath, scoredBody, "alias")
	expectEqual(t, "reply", s.load("a", filepath.Join(s.Adapters.Root, "0")), "Success: LoRA adapter 'a' added successfully.")
	s.load("org/b", "1")
	s.load("twin", "0")
	a, b := s.post(textPath, scoredBody, "a"), s.post(textPath, scoredBody, "org/b")
	if reflect.DeepEqual(a.Choices, base.Choices) || reflect.DeepEqual(a.Choices, b.Choices) {
		t.Errorf("an adapter changes nothing: %+v", a)
	}
	expect := func(name string, like wire, cached int) {
		t.Helper()
		got := s.post(textPath, scoredBody, name)
		expectEqual(t, name, []any{got.Model, got.Choices, got.Usage.Details.Cached}, []any{name, like.Choices, cached})
	}
	expectEqual(t, "cached tokens", a.Usage.Details.Cached+b.Usage.Details.Cached, 0)
	expect("a", a, 32)
	expect("twin", a, 32)
	expect("org/tiny", base, 32)
	s.load("a", "1")
	expect("a", b, 32)

	_, list := s.call(http.MethodGet, "/v1/models", "")
	_, card := s.call(http.MethodGet, "/v1/models/twin", "")
	if !strings.Contains(card, `"root":"0","parent":"org/tiny"`) || !strings.Contains(list, strings.TrimSpace(card)) || strings.Contains(list, s.Adapters.Root) {
		t.Errorf("the models are %s and %s", list, card)
	}
	s.change("/tokenize", `{"model": "a", "prompt": "x"}`)
	expectEqual(t, "reply", s.change(unloadPath, `{"lora_name": "a"}`), "Success: LoRA adapter 'a' removed successfully.")
	s.refused(http.MethodPost, textPath, fmt.Sprintf(scoredBody, "a"), http.StatusNotFound, "model_not_found", "model")

	writeAdapter(t, filepath.Join(s.Adapters.Root, "0"), 9)
	s.refused(http.MethodPost, textPath, fmt.Sprintf(scoredBody, "twin"), http.StatusServiceUnavailable, "adapter_unavailable", "model")
	s.load("twin", "0")
	must(t, s.Adapters.Manager.Pin(t.Context(), "twin"))
	s.refused(http.MethodPost, unloadPath, `{"lora_name": "twin"}`, http.StatusBadRequest, "invalid_value", "lora_name")
	expectEqual(t, "cached tokens of new weights", s.post(textPath, scoredBody, "twin").Usage.Details.Cached, 0)
	s.refused(http.MethodPost, textPath, fmt.Sprintf(scoredBody, "org/b"), http.StatusServiceUnavailable, "adapter_unavailable", "model")
}

func TestBadLoadsAreRefused(t *testing.T) {
	s := start(t, withAdapters(t, 1))
	s.load("a", "0")
	outside := t.TempDir()
	writeAdapter(t, outside, 0)
	must(t, os.Symlink(outside, filepath.Join(s.Adapters.Root, "link")))
	must(t, os.Truncate(filepath.Join(s.Adapters.Root, "2", adapter.TensorsFile), 100))
	for _, c := range []struct {
		name, path  string
		status      int
		code, param string
	}{
		{"", "1", 400, "invalid_value", "lora_name"}, {"a", "1", 400, "invalid_value", "lora_name"},
		{"alias", "1", 400, "invalid_value", "lora_name"}, {"b,c", "1", 400, "invalid_value", "lora_name"},
		{"b\n", "1", 400, "invalid_value", "lora_name"}, {"b", "", 400, "invalid_value", "lora_path"},
		{"b", outside, 400, "invalid_value", "lora_path"}, {"b", "../" + filepath.Base(outside), 400, "invalid_value", "lora_path"},
		{"b", "link", 400, "invalid_adapter", "lora_path"}, {"b", "2", 400, "invalid_adapter", "lora_path"},
		{"b", "3", 404, "adapter_not_found", "lora_path"},
	} {
		s.refused(http.MethodPost, loadPath, fmt.Sprintf(`{"lora_name": %q, "lora_path": %q}`, c.name, c.path), c.status, c.code, c.param)
	}
	s.refused(http.MethodPost, unloadPath, `{"lora_name": "b"}`, 404, "adapter_not_found", "lora_name")
	s.refused(http.MethodPost, unloadPath, `{}`, 400, "invalid_value", "lora_name")
	start(t).refused(http.MethodPost, loadPath, `{"lora_name": "a", "lora_path": "0"}`, 404, "unknown_url", "")
}

func TestOnlyAdminsLoad(t *testing.T) {
	t.Setenv(access.TenantKeyVariable, "the-tenant-key")
	s := start(t, withAdapters(t, 1, "ops"))
	as := func(tenant string) string {
		token, err := s.Guard.Mint(tenant, time.Now().Add(time.Hour))
		must(t, err)
		return fmt.Sprintf(`{"lora_name": "a", "lora_path": "0", "user": %q}`, token)
	}
	for _, path := range []string{loadPath, unloadPath} {
		s.refused(http.MethodPost, path, `{"lora_name": "a", "lora_path": "0", "user": "ops"}`, 401, "invalid_tenant_token", "user")
		s.refused(http.MethodPost, path, as("ann"), 403, "not_an_admin", "user")
		s.change(path, "%s", as("ops"))
	}
	t.Setenv(access.APIKeyVariable, "the-key")
	start(t, withAdapters(t, 1)).refused(http.MethodPost, loadPath, as("ops"), 401, "invalid_api_key", "")
}

// awaitAdapters waits until these are the series of vllm:lora_requests_info, and returns their values.
func (s *site) awaitAdapters(want ...string) (times []float64) {
	s.t.Helper()
	series := regexp.MustCompile(`(?m)^vllm:lora_requests_info\{max_lora="1",running_lora_adapters="(.*)",waiting_lora_adapters="(.*)"\} (.*)$`)
	await(s.t, fmt.Sprint("the adapters ", want), func() bool {
		_, text := s.call(http.MethodGet, "/metrics", "")
		var got []string
		times = nil
		for _, match := range series.FindAllStringSubmatch(text, -1) {
			value, err := strconv.ParseFloat(match[3], 64)
			must(s.t, err)
			got, times = append(got, match[1]+"|"+match[2]), append(times, value)
		}
		return reflect.DeepEqual(got, want)
	})
	return times
}

func TestRequestsWaitForASlotAndOutliveAnUnload(t *testing.T) {
	s, _, open := startGated(t, withAdapters(t, 2))
	s.load("c", "2")
	s.load(`b"}`, "1")
	s.load("a", "0")
	s.awaitAdapters("|")
	ask := func(name string) func() wire {
		return inBackground(func() wire { return s.post(textPath, scoredBody, name) })
	}
	a := ask("a")
	s.awaitAdapters("a|")
	b := ask(`b"}`)
	s.awaitAdapters(`a|b\"}`)
	c := ask("c")
	s.awaitAdapters(`a|b\"},c`)
	s.change(unloadPath, `{"lora_name": "a"}`)
	open()
	answers := []wire{a(), b(), c()}
	for i, want := range answers {
		s.load("again", strconv.Itoa(i))
		expectEqual(t, "answer", s.post(textPath, scoredBody, "again").Choices, want.Choices)
	}
	if times := s.awaitAdapters("|", "again|"); times[0] < times[1] || times[1] < float64(s.started.Unix()) {
		t.Errorf("the times are %v", times)
	}
}

func TestARequestThatWaitsForHostMemoryHasAPlaceInTheQueue(t *testing.T) {
	s, _, open := startGated(t, withAdapters(t, 1), func(set *setup) { set.maxQueued = 1 })
	s.load("b", "1")
	s.load("a", "0")
	awaitCounts := func(running, waiting int) {
		await(t, "the counts", func() bool {
			stats := s.Service.Stats()
			return stats.Running == running && stats.Waiting == waiting
		})
	}
	a := inBackground(func() wire { return s.post(textPath, scoredBody, "a") })
	awaitCounts(1, 0)
	ctx, leave := context.WithCancel(t.Context())
	left := inBackground(func() error {
		_, err := s.open(ctx, textPath, fmt.Sprintf(scoredBody, "b"))
		return err
	})
	awaitCounts(1, 1)
	s.refused(http.MethodPost, textPath, fmt.Sprintf(scoredBody, "b"), http.StatusTooManyRequests, "queue_full", "")
	leave()
	_ = left()
	awaitCounts(1, 0)
	b := inBackground(func() wire { return s.post(textPath, scoredBody, "b") })
	awaitCounts(1, 1)
	open()
	expectEqual(t, "models", []string{a().Model, b().Model}, []string{"a", "b"})
	s.awaitIdle()
}
