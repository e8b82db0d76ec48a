package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kerf/kerf/internal/runtime/engine"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	running       = describe("vllm:num_requests_running", "Requests that are in the batch.")
	waiting       = describe("vllm:num_requests_waiting", "Requests that are queued or preempted.")
	cacheUsage    = describe("vllm:kv_cache_usage_perc", "The share of the fullest pool that running requests hold, from 0 to 1.")
	prompted      = describe("vllm:prompt_tokens_total", "Tokens in prompts.")
	generated     = describe("vllm:generation_tokens_total", "Tokens in answers.")
	preemptions   = describe("vllm:num_preemptions_total", "Times that a request gave up its pages.")
	prefixQueries = describe("vllm:prefix_cache_queries_total", "Tokens looked up in the prefix cache.")
	prefixHits    = describe("vllm:prefix_cache_hits_total", "Tokens found in the prefix cache.")
	pagesInUse    = describe("kerf:kv_pages_in_use", "Pages that running requests hold, in all pools.")
	pagesCached   = describe("kerf:kv_pages_cached", "Pages that only the prefix cache holds.", "memory")
	pagesPinned   = describe("kerf:kv_pages_pinned", "Pages of pinned system prompts.")
	spills        = describe("kerf:kv_spills_total", "Pages copied to the host cache.")
	restores      = describe("kerf:kv_restores_total", "Pages copied back from the host cache.")
	residentBytes = describe("kerf:kv_resident_bytes", "Bytes of the pages that are in use or cached.", "format", "memory")
	rankTokens    = describe("kerf:rank_tokens_total", "Tokens in answers, by the rank of the row that drew them.", "rank")
	rankHot       = describe("kerf:rank_hot", "1 while the GPU's heat holds auto rows to the hot rank.")
	rankPressure  = describe("kerf:rank_pressure_nats", "How far the latency budget has raised the thresholds of auto rows.")
)

// collectState reports one snapshot, so that the figures of a scrape agree with each other.
func collectState(out chan<- prometheus.Metric, s engine.ServiceStats) {
	gauge := func(of *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(of, prometheus.GaugeValue, value, labels...)
	}
	counter := func(of *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(of, prometheus.CounterValue, float64(value), labels...)
	}
	gauge(running, float64(s.Running))
	gauge(waiting, float64(s.Waiting))
	gauge(cacheUsage, s.CacheUsage)
	counter(prompted, s.PromptTokens)
	counter(generated, s.GeneratedTokens)
	counter(preemptions, s.Preemptions)
	counter(prefixQueries, s.PrefixQueries)
	counter(prefixHits, s.PrefixHits)
	gauge(pagesInUse, float64(s.PagesInUse))
	gauge(pagesCached, float64(s.PagesCached), "device")
	gauge(pagesCached, float64(s.HostPagesCached), "host")
	gauge(pagesPinned, float64(s.PagesPinned))
	counter(spills, s.Spills)
	counter(restores, s.Restores)
	for format, bytes := range s.Resident {
		gauge(residentBytes, float64(bytes.Device), labelText(format), "device")
		gauge(residentBytes, float64(bytes.Host), labelText(format), "host")
	}
	for rank, tokens := range s.TokensByRank {
		counter(rankTokens, tokens, strconv.Itoa(rank))
	}
	if s.TokensByRank != nil {
		hot := 0.0
		if s.Hot {
			hot = 1
		}
		gauge(rankHot, hot)
		gauge(rankPressure, s.RankPressure)
	}
}
