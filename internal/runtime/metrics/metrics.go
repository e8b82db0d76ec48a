// Package metrics reports a server's state to Prometheus under vLLM's names, labels and buckets,
// which routers and dashboards expect. Adapters' names are the only text of a client's in any label.
package metrics

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/kerf/kerf/internal/runtime/adapter"
	"github.com/kerf/kerf/internal/runtime/engine"
)

// Config is what the metrics say about a server, beyond its statistics.
type Config struct {
	// Context is the most tokens in a sequence.
	Context int
	// KV is the cache's format or plan, as the operator named it.
	KV          string
	PrefixCache bool
	// Adapters is nil for a server with no slots for them.
	Adapters func() adapter.Usage
}

// Metrics is safe for concurrent use.
type Metrics struct {
	registry *prometheus.Registry
	finished *prometheus.CounterVec

	firstToken, interToken, perToken                      prometheus.Histogram
	queue, prefill, decode, inference, endToEnd           prometheus.Histogram
	promptTokens, computedTokens, answerTokens, maxTokens prometheus.Histogram
	choices, longestAnswer                                prometheus.Histogram
}

var (
	firstTokenBuckets = []float64{.001, .005, .01, .02, .04, .06, .08, .1, .25, .5, .75, 1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 640, 2560}
	tokenBuckets      = []float64{.01, .025, .05, .075, .1, .15, .2, .3, .4, .5, .75, 1, 2.5, 5, 7.5, 10, 20, 40, 80}
	choiceBuckets     = []float64{1, 2, 5, 10, 20}
	requestBuckets    = []float64{.3, .5, .8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680}
)

// New returns the metrics of a served model. It calls stats once now, and once for each scrape.
func New(model string, config Config, stats func() engine.ServiceStats) *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.registry.MustRegister(cacheInfo(config, stats()))
	if config.Adapters != nil {
		m.registry.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { collectAdapters(out, config.Adapters()) }))
	}
	labelled := prometheus.WrapRegistererWith(prometheus.Labels{"model_name": labelText(model), "engine": "0"}, m.registry)
	labelled.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { collectState(out, stats()) }))
	m.addRequestMetrics(promauto.With(labelled), lengthBuckets(config.Context))
	return m
}

// Handler serves /metrics.
func (m *Metrics) Handler() http.Handler {
	// OpenMetrics spells a bucket's bound as vLLM does: "1.0", not "1".
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{EnableOpenMetrics: true})
}

func (m *Metrics) addRequestMetrics(add promauto.Factory, lengths []float64) {
	histogram := func(name string, buckets []float64, help string) prometheus.Histogram {
		return add.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
	}
	m.firstToken = histogram("vllm:time_to_first_token_seconds", firstTokenBuckets, "From a request's arrival to its first token.")
	m.interToken = histogram("vllm:inter_token_latency_seconds", tokenBuckets, "From one token of a request to the next.")
	m.perToken = histogram("vllm:request_time_per_output_token_seconds", tokenBuckets, "A request's mean time between tokens.")
	m.queue = histogram("vllm:request_queue_time_seconds", requestBuckets, "From joining the queue to the first step.")
	m.prefill = histogram("vllm:request_prefill_time_seconds", requestBuckets, "From a request's first step to its first token.")
	m.decode = histogram("vllm:request_decode_time_seconds", requestBuckets, "From a request's first token to its last.")
	m.inference = histogram("vllm:request_inference_time_seconds", requestBuckets, "From a request's first step to its last token.")
	m.endToEnd = histogram("vllm:e2e_request_latency_seconds", requestBuckets, "From a request's arrival to its last token.")
	m.promptTokens = histogram("vllm:request_prompt_tokens", lengths, "Tokens in a prompt.")
	m.computedTokens = histogram("vllm:request_prefill_kv_computed_tokens", lengths, "Tokens in a prompt that the prefix cache lacked.")
	m.answerTokens = histogram("vllm:request_generation_tokens", lengths, "Tokens in an answer.")
	m.maxTokens = histogram("vllm:request_params_max_tokens", lengths, "The token limit of a request that has one.")
	m.choices = histogram("vllm:request_params_n", choiceBuckets, "The answers to one prompt.")
	m.longestAnswer = histogram("vllm:request_max_num_generation_tokens", lengths, "Tokens in the longest answer to one prompt.")

	m.finished = add.NewCounterVec(prometheus.CounterOpts{Name: "vllm:request_success_total", Help: "Requests that ended, by the reason."},
		[]string{"finished_reason"})
	for _, reason := range reasons {
		m.finished.WithLabelValues(string(reason))
	}
}

// lengthBuckets returns 1, 2, 5, 10, 20 and so on, up to the context.
func lengthBuckets(context int) (buckets []float64) {
	for scale := 1; ; scale *= 10 {
		for _, digit := range []int{1, 2, 5} {
			if digit*scale > context {
				return buckets
			}
			buckets = append(buckets, float64(digit*scale))
		}
	}
}

// cacheInfo tells a router how many prompt tokens a replica can keep. As in vLLM, it has no model_name.
func cacheInfo(config Config, stats engine.ServiceStats) prometheus.Gauge {
	prefixCache := "False"
	if config.PrefixCache {
		prefixCache = "True"
	}
	info := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "vllm:cache_config_info", Help: "The KV cache's settings, as labels.",
		ConstLabels: prometheus.Labels{
			"engine":                "0",
			"block_size":            strconv.Itoa(stats.PageTokens),
			"num_gpu_blocks":        strconv.Itoa(stats.Pages),
			"num_cpu_blocks":        strconv.Itoa(stats.HostPages),
			"cache_dtype":           labelText(config.KV),
			"enable_prefix_caching": prefixCache,
		},
	})
	info.Set(1)
	return info
}

// labelText spares the library a path that is not UTF-8, on which it would panic.
func labelText(text string) string { return strings.ToValidUTF8(text, "\ufffd") }
