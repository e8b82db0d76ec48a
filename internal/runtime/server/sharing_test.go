package server

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kerf/kerf/internal/runtime/access"
)

func TestTenantsAndSaltsShareNoPages(t *testing.T) {
	t.Setenv(access.TenantKeyVariable, "the-tenant-key")
	s := start(t)
	token := func(tenant string, life time.Duration) string {
		token, err := s.Guard.Mint(tenant, time.Now().Add(life))
		must(t, err)
		return token
	}
	ann, bob, prompt := token("ann", time.Hour), token("bob", time.Hour), strings.Repeat("secret ", 10)
	var first []wireChoice
	for i, c := range []struct {
		user, salt string
		cached     int
	}{
		{ann, "null", 0}, {ann, "null", 64}, {token("ann", 2*time.Hour), "null", 64}, {bob, "null", 0}, {bob, "null", 64},
		{ann, `"pepper"`, 0}, {ann, `"pepper"`, 64}, {bob, `"pepper"`, 0},
	} {
		reply := s.post(textPath, `{"prompt": %q, "user": %q, "cache_salt": %s, "logprobs": 1, "n": 2}`, prompt, c.user, c.salt)
		if i == 0 {
			first = reply.Choices
		}
		expectEqual(t, fmt.Sprint("cached tokens of request ", i), reply.Usage.Details.Cached, c.cached)
		expectEqual(t, "answer", reply.Choices, first)
	}
	for _, user := range []string{"null", "7", `"ann"`, string(quoted(token("ann", -time.Hour))), string(quoted("bob" + ann[3:]))} {
		s.refused(http.MethodPost, chatPath, fmt.Sprintf(`{%s, "user": %s}`, hello, user), http.StatusUnauthorized, "invalid_tenant_token", "user")
	}
	s.refused(http.MethodPost, textPath, fmt.Sprintf(`{"user": %q, "model": "secret"}`, ann), http.StatusNotFound, "model_not_found", "model")
	s.refused(http.MethodGet, "/secret", "", http.StatusNotFound, "unknown_url", "")
	s.awaitLog("unknown_url")
	log := s.log.String()
	for _, private := range []string{"secret", "pepper", "the-tenant-key", ann[len(ann)-64:]} {
		if strings.Contains(log, private) || !strings.Contains(log, "tenant=ann") {
			t.Errorf("the log has %q, or no tenant:\n%s", private, log)
		}
	}
}

func TestAPinnedSystemPromptOutlastsPromptsThatAreUsedMore(t *testing.T) {
	system := strings.Repeat("Be kind.\n", 7) + "Be brief."
	path := filepath.Join(t.TempDir(), "system.txt")
	must(t, os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(system, "\n", "\r\n")+"\r\n"), 0o600))
	pins, err := ReadPins([]string{path})
	must(t, err)
	for want, pins := range map[int]Pins{64: pins, 0: nil} {
		s := start(t, func(set *setup) { set.pins, set.engine.KVMemory = pins, 32*pageBytes })
		ask := func() int {
			return s.post(chatPath, `{"messages": [{"role": "system", "content": %q}, {"role": "user", "content": "hi"}], "max_tokens": 1}`, system).Usage.Details.Cached
		}
		ask()
		for i := range 60 {
			s.post(textPath, `{"prompt": %q, "max_tokens": 1}`, strings.Repeat(fmt.Sprintf("%4d", i/4), 60))
		}
		expectEqual(t, "cached tokens", ask(), want)
	}
}

func TestMetricsCountEachPromptsChoicesOnce(t *testing.T) {
	s := start(t)
	s.post(textPath, `{"prompt": ["a", "b"], "n": 3, "max_tokens": 5, "ignore_eos": true}`)
	_, scrape := s.call(http.MethodGet, "/metrics", "")
	for name, want := range map[string]int{"params_n_count": 2, "params_n_sum": 6, "max_num_generation_tokens_sum": 10, "generation_tokens_sum": 30} {
		if line := fmt.Sprintf("vllm:request_%s{engine=\"0\",model_name=\"org/tiny\"} %d\n", name, want); !strings.Contains(scrape, line) {
			t.Errorf("no line %s", line)
		}
	}
}
