package access

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

const maxTenantBytes = 256

// The reasons for which Tenant refuses a token. Each is a 401, and none repeats the token.
var (
	ErrNoToken        = errors.New(`this server needs a tenant token in the field "user"`)
	ErrMalformedToken = errors.New(`the field "user" is not a tenant token, which reads tenant|expiry|signature`)
	ErrForgedToken    = errors.New("the tenant token's signature is wrong")
	ErrExpiredToken   = errors.New("the tenant token has expired")
)

// HasTenants reports whether requests need a tenant token.
func (g *Guard) HasTenants() bool { return len(g.tenantKey) > 0 }

// Tenant returns the tenant that a request's user field proves. With no tenant key it is "" for everyone.
func (g *Guard) Tenant(user string, now time.Time) (string, error) {
	if !g.HasTenants() {
		return "", nil
	}
	if user == "" {
		return "", ErrNoToken
	}
	tenant, rest, _ := strings.Cut(user, "|")
	seconds, signed, _ := strings.Cut(rest, "|")
	if checkTenant(tenant) != nil || len(signed) != hex.EncodedLen(sha256.Size) {
		return "", ErrMalformedToken
	}
	expiry, expiryErr := strconv.ParseUint(seconds, 10, 63)
	signature, signatureErr := hex.DecodeString(signed)
	switch {
	case expiryErr != nil || signatureErr != nil:
		return "", ErrMalformedToken
	case !hmac.Equal(signature, g.sign(tenant+"|"+seconds)):
		return "", ErrForgedToken
	case now.Unix() >= int64(expiry):
		return "", ErrExpiredToken
	}
	return tenant, nil
}

// Mint returns a tenant's token: tenant|expiry|hex(HMAC-SHA256(key, "tenant|expiry")), in Unix seconds.
func (g *Guard) Mint(tenant string, expiry time.Time) (string, error) {
	if !g.HasTenants() {
		return "", fmt.Errorf("%s is not set; set it to the server's key", TenantKeyVariable)
	}
	if err := checkTenant(tenant); err != nil {
		return "", err
	}
	claim := fmt.Sprintf("%s|%d", tenant, expiry.Unix())
	return fmt.Sprintf("%s|%x", claim, g.sign(claim)), nil
}

func (g *Guard) sign(claim string) []byte {
	mac := hmac.New(sha256.New, g.tenantKey)
	mac.Write([]byte(claim))
	return mac.Sum(nil)
}

func checkTenant(name string) error {
	switch {
	case name == "" || len(name) > maxTenantBytes:
		return fmt.Errorf("the tenant's name has %d bytes; it must have 1 to %d", len(name), maxTenantBytes)
	case strings.Contains(name, "|"):
		return errors.New(`the tenant's name holds "|", which separates a token's fields`)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }):
		return errors.New("the tenant's name holds a character that cannot be printed")
	case strings.TrimSpace(name) != name:
		return errors.New("the tenant's name starts or ends with a space")
	}
	return nil
}
