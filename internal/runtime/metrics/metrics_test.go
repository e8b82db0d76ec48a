package metrics

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
)

// expect scrapes, and looks for whole lines. In them @ stands for the labels that all of a model's metrics have.
func expect(t *testing.T, m *Metrics, lines ...string) {
	t.Helper()
	response := httptest.NewRecorder()
	m.Handler().ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
	got := strings.Split(response.Body.String(), "\n")
	for _, line := range lines {
		if !slices.Contains(got, strings.ReplaceAll(line, "@", `engine="0",model_name="m"`)) {
			t.Errorf("status %d, and no line %s", response.Code, line)
		}
	}
}

func idle(model string) *Metrics {
	return New(model, Config{Context: 4096}, func() engine.ServiceStats { return engine.ServiceStats{} })
}

func TestAScrapeShowsThePresentState(t *testing.T) {
	stats := engine.ServiceStats{PageTokens: 16, Pages: 2000000, HostPages: 50}
	m := New("m", Config{Context: 4096, KV: "vq4", PrefixCache: true}, func() engine.ServiceStats { return stats })
	stats = engine.ServiceStats{
		Running: 1, Waiting: 2, CacheUsage: 0.25, PagesInUse: 3, PagesCached: 4, HostPagesCached: 5,
		Preemptions: 6, PrefixQueries: 8, PrefixHits: 7, PromptTokens: 9, GeneratedTokens: 10, PagesPinned: 14, Spills: 16, Restores: 15,
		Resident: map[string]engine.Resident{"vq4": {Device: 11, Host: 12}, "f16": {Device: 13}},
	}
	expect(t, m,
		"# TYPE vllm:num_requests_running gauge", "vllm:num_requests_running{@} 1", "vllm:num_requests_waiting{@} 2",
		"vllm:kv_cache_usage_perc{@} 0.25", "kerf:kv_pages_in_use{@} 3",
		`kerf:kv_pages_cached{engine="0",memory="device",model_name="m"} 4`,
		`kerf:kv_pages_cached{engine="0",memory="host",model_name="m"} 5`,
		"# TYPE vllm:num_preemptions_total counter", "vllm:num_preemptions_total{@} 6",
		"vllm:prefix_cache_hits_total{@} 7", "vllm:prefix_cache_queries_total{@} 8",
		"vllm:prompt_tokens_total{@} 9", "vllm:generation_tokens_total{@} 10",
		`kerf:kv_resident_bytes{engine="0",format="vq4",memory="device",model_name="m"} 11`,
		`kerf:kv_resident_bytes{engine="0",format="vq4",memory="host",model_name="m"} 12`,
		`kerf:kv_resident_bytes{engine="0",format="f16",memory="device",model_name="m"} 13`,
		`vllm:cache_config_info{block_size="16",cache_dtype="vq4",enable_prefix_caching="True",engine="0",`+
			`num_cpu_blocks="50",num_gpu_blocks="2000000"} 1`,
		"kerf:kv_pages_pinned{@} 14", "kerf:kv_restores_total{@} 15", "kerf:kv_spills_total{@} 16",
		"# TYPE go_goroutines gauge",
	)
}

func TestAModelsNameStaysText(t *testing.T) {
	expect(t, idle("a\"} 1\n\xff"), `vllm:num_requests_running{engine="0",model_name="a\"} 1\n`+"\ufffd\"} 0")
}

func at(second int64) time.Time { return time.Unix(1000+second, 0) }

func finished(reason string, count int) string {
	return fmt.Sprintf(`vllm:request_success_total{engine="0",finished_reason=%q,model_name="m"} %d`, reason, count)
}

func TestARequestsIntervals(t *testing.T) {
	m := idle("m")
	r := m.Start(&batch.Request{Prompt: make([]int32, 40), MaxTokens: 9}, at(0), at(1))
	for _, second := range []int64{7, 8, 17} {
		r.Observe(&engine.Output{Event: batch.Event{CachedTokens: 32}, Scheduled: at(3), At: at(second)})
	}
	r.Finish("tool_calls")
	r.Finish(Aborted)
	expect(t, m,
		"vllm:request_queue_time_seconds_sum{@} 2", "vllm:request_prefill_time_seconds_sum{@} 4",
		"vllm:time_to_first_token_seconds_sum{@} 7", "vllm:request_decode_time_seconds_sum{@} 10",
		"vllm:request_inference_time_seconds_sum{@} 14", "vllm:e2e_request_latency_seconds_sum{@} 17",
		`vllm:inter_token_latency_seconds_bucket{@,le="1"} 1`, "vllm:inter_token_latency_seconds_count{@} 2",
		"vllm:request_time_per_output_token_seconds_sum{@} 5", "vllm:request_params_max_tokens_sum{@} 9",
		`vllm:request_prompt_tokens_bucket{@,le="20"} 0`, `vllm:request_prompt_tokens_bucket{@,le="50"} 1`,
		"vllm:request_prefill_kv_computed_tokens_sum{@} 8", "vllm:request_generation_tokens_sum{@} 3",
		finished("stop", 1), finished("length", 0), finished("abort", 0),
	)
}

func TestRequestsWithoutAnAnswer(t *testing.T) {
	m := idle("m")
	m.Start(&batch.Request{}, at(0), at(0)).Finish(Aborted)
	m.Start(&batch.Request{}, at(0), at(0)).Finish(Failed)
	r := m.Start(&batch.Request{PromptOnly: true}, at(0), at(0))
	r.Observe(&engine.Output{Scheduled: at(1), At: at(2)})
	r.Finish(batch.Length)
	expect(t, m, finished("abort", 1), finished("error", 1), finished("length", 1),
		"vllm:e2e_request_latency_seconds_count{@} 1", "vllm:time_to_first_token_seconds_count{@} 0",
		"vllm:request_generation_tokens_sum{@} 0", "vllm:request_time_per_output_token_seconds_count{@} 0")
}

func TestATokenAllocatesNothing(t *testing.T) {
	r, output := idle("m").Start(&batch.Request{}, at(0), at(0)), &engine.Output{At: at(1)}
	if allocations := testing.AllocsPerRun(100, func() { r.Observe(output) }); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
