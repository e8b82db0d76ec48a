// Package access decides who may use a server, and which tenant a request belongs to.
package access

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"unicode"
)

// The environment variables that hold the keys.
const (
	APIKeyVariable    = "KERF_API_KEY"
	TenantKeyVariable = "KERF_TENANT_KEY"
)

// The reasons for which Middleware refuses a request. Each is a 401.
var (
	ErrNoAPIKey    = errors.New("this server needs an API key, in the header Authorization: Bearer KEY")
	ErrWrongAPIKey = errors.New("the API key is wrong")
)

// Guard holds a server's keys. The zero Guard admits everyone, as one nameless tenant.
type Guard struct {
	// apiDigest stands for the key, so that a comparison's time does not show even its length.
	apiDigest []byte
	tenantKey []byte
}

// FromEnvironment returns the guard of the keys that are set.
func FromEnvironment() (*Guard, error) {
	apiKey, err := readKey(APIKeyVariable)
	if err != nil {
		return nil, err
	}
	tenantKey, err := readKey(TenantKeyVariable)
	if err != nil {
		return nil, err
	}
	if apiKey != "" && apiKey == tenantKey {
		return nil, fmt.Errorf("%s is the same as %s, so every client could pose as any tenant; use two keys", TenantKeyVariable, APIKeyVariable)
	}
	g := &Guard{tenantKey: []byte(tenantKey)}
	if apiKey != "" {
		g.apiDigest = digest(apiKey)
	}
	return g, nil
}

// readKey returns nothing for an unset variable. An empty one is likely a secret that failed to arrive.
func readKey(variable string) (string, error) {
	key, set := os.LookupEnv(variable)
	trimmed := strings.TrimFunc(key, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
	switch {
	case set && trimmed == "":
		return "", fmt.Errorf("%s is set but empty; give it a key, or unset it", variable)
	case trimmed != key:
		return "", fmt.Errorf("%s starts or ends with a space, a line ending or a byte order mark; remove it", variable)
	case variable == APIKeyVariable && strings.ContainsFunc(key, unicode.IsControl):
		return "", fmt.Errorf("%s holds a control character, which a header cannot carry; remove it", variable)
	}
	return key, nil
}

func digest(key string) []byte {
	sum := sha256.Sum256([]byte(key))
	return sum[:]
}

// HasAPIKey reports whether requests need the API key.
func (g *Guard) HasAPIKey() bool { return g.apiDigest != nil }

// Middleware asks for the API key on every path but /health and /metrics. refuse writes the 401.
func (g *Guard) Middleware(next http.Handler, refuse func(http.ResponseWriter, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := g.admit(r); err != nil {
			refuse(w, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (g *Guard) admit(r *http.Request) error {
	if !g.HasAPIKey() || r.URL.Path == "/health" || r.URL.Path == "/metrics" {
		return nil
	}
	scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ErrNoAPIKey
	}
	if subtle.ConstantTimeCompare(digest(strings.TrimLeft(key, " ")), g.apiDigest) != 1 {
		return ErrWrongAPIKey
	}
	return nil
}
