package hub

import (
	"cmp"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/kerf/kerf/internal/textfile"
)

const (
	defaultEndpoint = "https://huggingface.co"
	defaultTimeout  = 10 * time.Second
	longestTimeout  = 24 * time.Hour
	maxTokenBytes   = 64 << 10
)

// settings are huggingface_hub's environment variables, with its defaults.
type settings struct {
	cacheDir     string
	endpoint     *url.URL
	token        string
	offline      bool
	statTimeout  time.Duration // for a file's metadata
	stallTimeout time.Duration // for the next bytes of a download
}

func readSettings() (settings, error) {
	s := settings{
		cacheDir:     cmp.Or(envPath("HF_HUB_CACHE"), envPath("HUGGINGFACE_HUB_CACHE"), under(hubHome(), "hub")),
		offline:      isTrue(cmp.Or(os.Getenv("HF_HUB_OFFLINE"), os.Getenv("TRANSFORMERS_OFFLINE"))),
		statTimeout:  envSeconds("HF_HUB_ETAG_TIMEOUT"),
		stallTimeout: envSeconds("HF_HUB_DOWNLOAD_TIMEOUT"),
	}
	if s.cacheDir == "" {
		return s, errors.New("there is no home folder for the model cache; set HF_HOME")
	}
	address := cmp.Or(os.Getenv("HF_ENDPOINT"), defaultEndpoint)
	endpoint, err := url.Parse(strings.TrimRight(address, "/"))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		// The address is not quoted, since it may hold a password.
		return s, errors.New("HF_ENDPOINT is not an http:// or https:// address; set it to one, or unset it")
	}
	s.endpoint = endpoint
	s.token, err = readToken()
	return s, err
}

func hubHome() string {
	userHome, _ := os.UserHomeDir()
	caches := cmp.Or(envPath("XDG_CACHE_HOME"), under(userHome, ".cache"))
	return cmp.Or(envPath("HF_HOME"), under(caches, "huggingface"))
}

func readToken() (string, error) {
	if token := strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"))); token != "" {
		return token, nil
	}
	text, err := textfile.Read(cmp.Or(envPath("HF_TOKEN_PATH"), under(hubHome(), "token")), maxTokenBytes)
	// A home shared between users holds one user's private token; the others go without.
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, os.ErrPermission) {
		return "", nil
	}
	return strings.TrimSpace(string(text)), err
}

// under joins a path to a folder that may be unknown.
func under(dir, name string) string {
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, name)
}

// envPath reads a path, expanding ~ and variables, which .env files and container settings leave as they are.
func envPath(variable string) string {
	path := os.Expand(os.Getenv(variable), func(name string) string {
		return cmp.Or(os.Getenv(name), "$"+name)
	})
	if rest, ok := strings.CutPrefix(path, "~"); ok && (rest == "" || os.IsPathSeparator(rest[0])) {
		if home, err := os.UserHomeDir(); err == nil {
			return home + rest
		}
	}
	return path
}

func envSeconds(variable string) time.Duration {
	if seconds, err := strconv.ParseFloat(os.Getenv(variable), 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, longestTimeout.Seconds()) * float64(time.Second))
	}
	return defaultTimeout
}

func isTrue(value string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(value))
}
