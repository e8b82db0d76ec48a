package main

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/kerf/kerf/internal/runtime/access"
)

func TestTokenLastsForItsTTL(t *testing.T) {
	t.Setenv(access.TenantKeyVariable, "sesame")
	guard, err := access.FromEnvironment()
	must(t, err)
	for ttl, args := range map[time.Duration][]string{24 * time.Hour: {"token", "acme"}, time.Hour: {"token", "acme", "--ttl", "60m"}} {
		start := time.Now()
		o := kerf(t, "", args...)
		token := strings.TrimSuffix(o.out, "\n")
		if tenant, err := guard.Tenant(token, start.Add(ttl-time.Second)); tenant != "acme" || o.status != 0 {
			t.Errorf("%v: %+v, %v", args, o, err)
		}
		if _, err := guard.Tenant(token, time.Now().Add(ttl)); !errors.Is(err, access.ErrExpiredToken) {
			t.Errorf("%v: after its time, %v", args, err)
		}
	}
}

func TestTokenSaysWhatIsWrong(t *testing.T) {
	refused := func(want string, args ...string) {
		t.Helper()
		if o := kerf(t, "", append([]string{"token"}, args...)...); o.status == 0 || o.out != "" || !strings.Contains(o.log, want) {
			t.Errorf("%v: %+v; want %q", args, o, want)
		}
	}
	t.Setenv(access.TenantKeyVariable, "sesame")
	refused("at least 1s", "acme", "--ttl", "0")
	refused(`holds "|"`, "a|b")
	t.Setenv(access.TenantKeyVariable, "")
	refused("set but empty", "acme")
	must(t, os.Unsetenv(access.TenantKeyVariable))
	refused("KERF_TENANT_KEY is not set", "acme")
}
