package metrics

import (
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kerf/kerf/internal/runtime/adapter"
)

// As in vLLM, it has no model_name, and readers take the series with the latest time.
var adapterInfo = describe("vllm:lora_requests_info", "The adapters of running and waiting requests, and the Unix time when that was so.",
	"max_lora", "running_lora_adapters", "waiting_lora_adapters")

// collectAdapters keeps only one of the past series that vLLM keeps for ever. Endpoint pickers
// skip a series with no adapters, and so send an idle server the adapter that it ran last.
func collectAdapters(out chan<- prometheus.Metric, usage adapter.Usage) {
	series := func(at time.Time, running, waiting string) {
		seconds := float64(at.UnixMicro()) / 1e6
		out <- prometheus.MustNewConstMetric(adapterInfo, prometheus.GaugeValue, seconds, strconv.Itoa(usage.Slots), running, waiting)
	}
	series(time.Now(), strings.Join(usage.Running, ","), strings.Join(usage.Waiting, ","))
	if len(usage.Running)+len(usage.Waiting) == 0 && usage.Last != "" {
		series(usage.LastAt, usage.Last, "")
	}
}
