package hub

import (
	"os"
	"strings"
)

// Setup is what the environment says of downloads, less its secrets.
type Setup struct {
	CacheDir string
	// Server is the endpoint's scheme and host.
	Server            string
	HasToken, Offline bool
	// Models names those that have files in the cache.
	Models []string
}

// Describe reads the settings and the cache, and asks no server.
func Describe() (Setup, error) {
	s, err := readSettings()
	if err != nil {
		return Setup{}, err
	}
	setup := Setup{CacheDir: s.cacheDir, Server: s.endpoint.Scheme + "://" + s.endpoint.Host, HasToken: s.token != "", Offline: s.offline}
	// A cache that cannot be listed has no models to give.
	entries, _ := os.ReadDir(s.cacheDir)
	for _, entry := range entries {
		name, isModel := strings.CutPrefix(entry.Name(), "models--")
		if name = strings.ReplaceAll(name, "--", "/"); isModel && namePattern.MatchString(name) {
			setup.Models = append(setup.Models, name)
		}
	}
	return setup, nil
}
