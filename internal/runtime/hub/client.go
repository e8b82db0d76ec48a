package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

const maxRedirects = 10

// An ETag becomes a file's name, so it may hold nothing that a path treats specially.
var etagPattern = regexp.MustCompile(`^[0-9A-Za-z][\w-]{0,127}$`)

// client asks the hub about one model.
type client struct {
	settings
	name      modelName
	progress  io.Writer
	transport *http.Transport
}

func newClient(s settings, name modelName, progress io.Writer) *client {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true}
	return &client{settings: s, name: name, progress: progress, transport: transport}
}

func (c *client) close() { c.transport.CloseIdleConnections() }

func (c *client) say(format string, args ...any) {
	_, _ = fmt.Fprintf(c.progress, format+"\n", args...)
}

// remoteFile is a file as the server describes it. Its size is -1 if the server gives none.
type remoteFile struct {
	name, url    string
	commit, etag string
	size         int64
}

// commit returns the commit that the model's revision points to now.
func (c *client) commit(ctx context.Context) (string, error) {
	remote, err := c.stat(ctx, c.name.revision, configFile)
	if status, ok := errors.AsType[*statusError](err); ok && status.fileAbsent() && commitPattern.MatchString(status.commit) {
		return status.commit, nil
	}
	return remote.commit, err
}

func (c *client) stat(ctx context.Context, revision, file string) (remoteFile, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.statTimeout,
		fmt.Errorf("no answer in %v (HF_HUB_ETAG_TIMEOUT)", c.statTimeout))
	defer cancel()

	path := (&url.URL{Path: file}).EscapedPath()
	address := fmt.Sprintf("%s/%s/resolve/%s/%s", c.endpoint, c.name.repo, url.PathEscape(revision), path)
	response, err := c.send(ctx, http.MethodHead, address, 0)
	if err != nil {
		return remoteFile{}, err
	}
	defer response.Body.Close()

	etag := cmp.Or(header(response, "X-Linked-Etag"), response.Header.Get("ETag"))
	remote := remoteFile{
		name:   file,
		url:    address,
		commit: header(response, "X-Repo-Commit"),
		etag:   strings.Trim(strings.TrimPrefix(etag, "W/"), `"`),
		size:   response.ContentLength,
	}
	if size, err := strconv.ParseInt(header(response, "X-Linked-Size"), 10, 64); err == nil {
		remote.size = size
	}
	if !commitPattern.MatchString(remote.commit) || !etagPattern.MatchString(remote.etag) {
		return remoteFile{}, fmt.Errorf("%s does not answer like a model hub (commit %.80q, ETag %.80q); check HF_ENDPOINT and any proxy",
			c.endpoint.Host, remote.commit, remote.etag)
	}
	return remote, nil
}

// send requests a file from an offset. A status of 400 or more is a *statusError.
func (c *client) send(ctx context.Context, method, address string, offset int64) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "kerf")
	request.Header.Set("Accept-Encoding", "identity") // Sizes and ranges must be those of the file itself.
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	c.authorize(request)
	response, err := (&http.Client{Transport: c.transport, CheckRedirect: c.redirect}).Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		// The full address would be noise, and after a redirect it holds a signature.
		return nil, fmt.Errorf("%s cannot be reached: %w", c.endpoint.Host, failure.Err)
	}
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusBadRequest {
		defer response.Body.Close()
		return nil, &statusError{
			status:   response.StatusCode,
			code:     response.Header.Get("X-Error-Code"),
			commit:   response.Header.Get("X-Repo-Commit"),
			host:     c.endpoint.Host,
			name:     c.name,
			hasToken: c.token != "",
		}
	}
	return response, nil
}

// authorize gives the token to the endpoint alone. net/http's own rule would pass it to subdomains and other ports.
func (c *client) authorize(request *http.Request) {
	if c.token != "" && request.URL.Scheme == c.endpoint.Scheme && request.URL.Host == c.endpoint.Host {
		request.Header.Set("Authorization", "Bearer "+c.token)
	} else {
		request.Header.Del("Authorization")
	}
}

func (c *client) redirect(next *http.Request, via []*http.Request) error {
	// The hub describes a large file in the redirect to its storage.
	if next.Method == http.MethodHead && next.Response.Header.Get("X-Linked-Size") != "" {
		return http.ErrUseLastResponse
	}
	if len(via) >= maxRedirects {
		return errors.New("too many redirects")
	}
	c.authorize(next)
	return nil
}

// header returns a field of the response, or else of the redirects that led to it.
func header(response *http.Response, key string) string {
	for ; response != nil; response = response.Request.Response {
		if value := response.Header.Get(key); value != "" {
			return value
		}
	}
	return ""
}
