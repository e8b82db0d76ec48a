package access

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"
)

// From: printf 'acme|1900000000' | openssl dgst -sha256 -hmac sesame
const (
	signature = "2d8d61412611778a33b79cd4e6f94aa932fd6a9d75f28ab5d0638267eacae003"
	token     = "acme|1900000000|" + signature
	accented  = "équipe 7|1900000000|afb94cb60774410cc8ca323fecfcdb121cff65a8aa64af811f2a4c762f4d6208"
)

var (
	expiry = time.Unix(1900000000, 0)
	before = expiry.Add(-time.Millisecond)
)

type keys = map[string]string

func load(t *testing.T, set keys) (*Guard, error) {
	t.Helper()
	for _, variable := range []string{APIKeyVariable, TenantKeyVariable} {
		t.Setenv(variable, set[variable])
		if _, ok := set[variable]; !ok {
			_ = os.Unsetenv(variable)
		}
	}
	return FromEnvironment()
}

func guard(t *testing.T, set keys) *Guard {
	t.Helper()
	g, err := load(t, set)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func TestDoubtfulKeysAreRefused(t *testing.T) {
	for _, variable := range []string{APIKeyVariable, TenantKeyVariable} {
		for key, want := range map[string]string{
			"": "empty", "\r\n": "empty", "sesame\n": "line ending", "sesame\r": "line ending", "\ufeffsesame": "byte order mark",
		} {
			_, err := load(t, keys{variable: key})
			if text := fmt.Sprint(err); !strings.Contains(text, variable) || !strings.Contains(text, want) || strings.Contains(text, "sesame") {
				t.Errorf("%s=%q: %v", variable, key, err)
			}
		}
	}
	for _, set := range []keys{{APIKeyVariable: "a\nb"}, {APIKeyVariable: "same", TenantKeyVariable: "same"}} {
		if _, err := load(t, set); err == nil {
			t.Errorf("%q was taken", set)
		}
	}
}

func TestTheAPIKeyGuardsAllButHealthAndMetrics(t *testing.T) {
	locked, open := guard(t, keys{APIKeyVariable: "sesame"}), guard(t, nil)
	for _, c := range []struct {
		guard        *Guard
		path, header string
		want         error
	}{
		{open, "/v1/models", "", nil},
		{open, "/v1/models", "Bearer any", nil},
		{locked, "/health", "", nil},
		{locked, "/metrics?x=1", "Bearer wrong", nil},
		{locked, "/v1/models", "Bearer sesame", nil},
		{locked, "/v1/models", "bearer  sesame", nil},
		{locked, "/tokenize", "", ErrNoAPIKey},
		{locked, "/v1/models", "sesame", ErrNoAPIKey},
		{locked, "/v1/models", "Basic sesame", ErrNoAPIKey},
		{locked, "/health/../v1/models", "", ErrNoAPIKey},
		{locked, "/healthy", "", ErrNoAPIKey},
		{locked, "/v1/models", "Bearer", ErrWrongAPIKey},
		{locked, "/v1/models", "Bearer sesam", ErrWrongAPIKey},
		{locked, "/v1/models", "Bearer Sesame", ErrWrongAPIKey},
	} {
		var served bool
		var refused error
		request, response := httptest.NewRequestWithContext(t.Context(), http.MethodGet, c.path, nil), httptest.NewRecorder()
		request.Header.Set("Authorization", c.header)
		c.guard.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served = true }),
			func(_ http.ResponseWriter, err error) { refused = err }).ServeHTTP(response, request)
		if !errors.Is(refused, c.want) || served != (c.want == nil) {
			t.Errorf("%s with %q: served %v, refused with %v", c.path, c.header, served, refused)
		}
	}
}

func TestTokensMatchOpenSSL(t *testing.T) {
	g := guard(t, keys{TenantKeyVariable: "sesame"})
	for tenant, want := range map[string]string{"acme": token, "équipe 7": accented} {
		if got, err := g.Mint(tenant, expiry); got != want {
			t.Errorf("minted %q, %v", got, err)
		}
		if got, err := g.Tenant(want, before); got != tenant {
			t.Errorf("%q gave %q, %v", want, got, err)
		}
	}
	if got, err := g.Tenant("acme|1900000000|"+strings.ToUpper(signature), before); got != "acme" {
		t.Errorf("capital hex gave %q, %v", got, err)
	}
}

func TestBadTokensAreRefused(t *testing.T) {
	g := guard(t, keys{TenantKeyVariable: "sesame"})
	signed := func(claim string) string { return fmt.Sprintf("%s|%x", claim, g.sign(claim)) }
	for user, want := range map[string]error{
		"":                                  ErrNoToken,
		"acme":                              ErrMalformedToken,
		"acme|1900000000|":                  ErrMalformedToken,
		token[:len(token)-2]:                ErrMalformedToken,
		token + "\n":                        ErrMalformedToken,
		signed("|1900000000"):               ErrMalformedToken,
		signed("acme|1900000000|1"):         ErrMalformedToken,
		signed("acme|+1900000000"):          ErrMalformedToken,
		signed("acme|1900000000.5"):         ErrMalformedToken,
		signed("acme|99999999999999999999"): ErrMalformedToken,
		signed("a\nb|1900000000"):           ErrMalformedToken,
		"Acme|1900000000|" + signature:      ErrForgedToken,
		"acme|1900000001|" + signature:      ErrForgedToken,
		"acme|1|" + signature:               ErrForgedToken,
		signed("acme|1899999999"):           ErrExpiredToken,
	} {
		if tenant, err := g.Tenant(user, before); tenant != "" || !errors.Is(err, want) {
			t.Errorf("%q gave %q, %v; want %v", user, tenant, err, want)
		}
	}
	if _, err := g.Tenant(token, expiry); !errors.Is(err, ErrExpiredToken) {
		t.Errorf("at its expiry: %v", err)
	}
	if _, err := guard(t, keys{TenantKeyVariable: "other"}).Tenant(token, before); !errors.Is(err, ErrForgedToken) {
		t.Errorf("under another key: %v", err)
	}
}

func TestOddNamesAreNotMinted(t *testing.T) {
	g := guard(t, keys{TenantKeyVariable: "sesame"})
	for _, name := range []string{"", "a|1", "a\r", " a", "a\u200bb", "\xff", strings.Repeat("a", maxTenantBytes+1)} {
		if minted, err := g.Mint(name, expiry); err == nil {
			t.Errorf("minted %q", minted)
		}
	}
}

func TestWithoutAKeyTheUserNamesNoTenant(t *testing.T) {
	if tenant, err := guard(t, nil).Tenant(token, before); tenant != "" || err != nil {
		t.Errorf("got %q, %v", tenant, err)
	}
}
