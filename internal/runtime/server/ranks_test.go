package server

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/ranks"
)

func TestRepliesAndMetricsReportRanks(t *testing.T) {
	s := start(t, func(set *setup) {
		set.config = `"kerf": {"version": 1, "ranks": [2, 4, 8], "trains": {"model.layers.0.mlp.up_proj": {"in": [8, 8], "out": [8, 8], "replaces": true}}},`
		set.engine.Ranks = ranks.Settings{Ladder: []int{2, 5}, Thresholds: []float32{0}, PromptRank: 4}
	})
	const limits = `"max_tokens": 3, "ignore_eos": true`
	for rank, want := range map[string][]int{"null": {8, 8, 8}, "3": {3, 3, 3}, `"auto"`: {4, 5, 5}} {
		expectEqual(t, rank, s.post(chatPath, `{%s, %s, "rank": %s}`, hello, limits, rank).Choices[0].Ranks, want)
		streamed, err := s.stream(`{"prompt": "a", %s, "rank": %s, "stream": true}`, limits, rank).rest()
		must(t, err)
		expectEqual(t, "streamed "+rank, streamed.Choices[0].Ranks, want)
	}
	_, text := s.call(http.MethodGet, "/metrics", "")
	for _, want := range []string{`kerf:rank_tokens_total{@,rank="5"} 4`, `kerf:rank_tokens_total{@,rank="8"} 6`, "kerf:rank_hot{@} 0", "kerf:rank_pressure_nats{@} 0"} {
		if !strings.Contains(text, strings.Replace(want, "@", `engine="0",model_name="org/tiny"`, 1)+"\n") {
			t.Errorf("the metrics lack %s", want)
		}
	}
	for _, rank := range []string{"0", "-1", "9", "2.5", `"4"`, "true"} {
		s.refused(http.MethodPost, textPath, fmt.Sprintf(`{"prompt": "a", "rank": %s}`, rank), http.StatusBadRequest, "invalid_value", "rank")
	}
	plain := start(t)
	plain.refused(http.MethodPost, textPath, `{"prompt": "a", "rank": "auto"}`, http.StatusBadRequest, "unsupported_parameter", "rank")
	expectEqual(t, "ranks without trains", plain.post(textPath, `{"prompt": "a"}`).Choices[0].Ranks, nil)
}
