package server

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
)

const longStream = `{"prompt": "hi", "max_tokens": 500, "ignore_eos": true, "stream": true}`

// running returns a stream that has had its first token.
func running(t *testing.T, s *site, g gate) *events {
	t.Helper()
	stream := s.stream(longStream)
	g <- nil
	_, err := stream.next()
	must(t, err)
	return stream
}

func (s *site) awaitLog(text string) {
	s.t.Helper()
	await(s.t, text+" in the log", func() bool { return strings.Contains(s.log.String(), text) })
}

// raw opens a connection, and sends the start of a request for a completion.
func (s *site) raw(rest string) *net.TCPConn {
	s.t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
	must(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	_, err = io.WriteString(conn, "POST /v1/completions HTTP/1.1\r\nHost: kerf\r\n"+rest)
	must(s.t, err)
	return conn.(*net.TCPConn)
}

func withLength(body string) string {
	return fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(body), body)
}

func TestAClientThatLeavesFreesItsPages(t *testing.T) {
	for _, body := range []string{longStream, strings.Replace(longStream, `"stream": true`, `"stream": false`, 1)} {
		s, g, open := startGated(t)
		conn := s.raw(withLength(body))
		g <- nil
		must(t, conn.Close())
		s.awaitLog("code=client_left")
		open()
		s.awaitIdle()
		if made := s.Service.Stats().GeneratedTokens; made > 2 {
			t.Errorf("%d tokens were made for a client that left during the second", made)
		}
	}
}

func TestAClientThatStopsReadingStallsNobodyAndIsDropped(t *testing.T) {
	s := start(t, func(set *setup) { set.limits.WriteTimeout = time.Second })
	// Some 15 MB, which no socket's buffers hold.
	conn := s.raw(withLength(`{"prompt": "hi", "max_tokens": 300, "n": 64, "logprobs": 20, "return_tokens_as_token_ids": true, "ignore_eos": true, "stream": true}`))
	must(t, conn.SetReadBuffer(4096))
	s.post(textPath, `{"prompt": "hi"}`)
	s.awaitLog("code=client_not_reading")
	s.awaitIdle()
}

func TestAClientThatStopsSendingIsDropped(t *testing.T) {
	const timeout = time.Second
	s, g, open := startGated(t, func(set *setup) { set.limits.ReadTimeout, set.limits.WriteTimeout = timeout, timeout })
	slow := running(t, s, g)
	inHeader, inBody := s.raw("Content-"), s.raw("Content-Length: 100\r\n\r\n{")
	_, err := io.ReadAll(inHeader)
	must(t, err)
	if reply, _ := io.ReadAll(inBody); !strings.HasPrefix(string(reply), "HTTP/1.1 408") || !strings.Contains(string(reply), `"request_timeout"`) {
		t.Errorf("got %s", reply)
	}
	// Neither timeout bounds the wait for a token.
	open()
	reply, err := slow.rest()
	must(t, err)
	expectEqual(t, "finish", reply.Choices[0].Finish, "length")
}

func TestAFullQueueRefusesAtOnce(t *testing.T) {
	s, g, open := startGated(t, func(set *setup) { set.maxQueued, set.engine.Limits.Sequences = 2, 1 })
	streams := []*events{running(t, s, g), s.stream(longStream), s.stream(longStream)}
	s.refused(http.MethodPost, textPath, longStream, http.StatusTooManyRequests, "queue_full", "")
	open()
	for _, stream := range streams {
		reply, err := stream.rest()
		must(t, err)
		expectEqual(t, "finish", reply.Choices[0].Finish, "length")
	}
	s.post(textPath, `{"prompt": "hi"}`)
}

func TestADrainEndsRunningRequestsAndRefusesOthers(t *testing.T) {
	s, g, open := startGated(t)
	stream := running(t, s, g)
	s.terminate()
	s.awaitLog("draining")
	s.refused(http.MethodGet, "/health", "", http.StatusServiceUnavailable, "shutting_down", "")
	s.refused(http.MethodPost, textPath, longStream, http.StatusServiceUnavailable, "shutting_down", "")
	open()
	reply, err := stream.rest()
	must(t, err)
	expectEqual(t, "finish", reply.Choices[0].Finish, "length")
	must(t, s.wait())
}

func TestTheDrainTimeoutEndsStreamsWithAnError(t *testing.T) {
	s := start(t, func(set *setup) { set.limits.DrainTimeout = 0 }, afterEachStep(func([]batch.Sampled) error {
		time.Sleep(20 * time.Millisecond)
		return nil
	}))
	stream := s.stream(longStream)
	s.terminate()
	reply, err := stream.rest()
	must(t, err)
	if reply.Error == nil || reply.Error.Code != "shutting_down" {
		t.Errorf("got %+v", reply)
	}
	must(t, s.wait())
}

func TestADeviceFaultFailsHealthAndEveryRequest(t *testing.T) {
	s, g, _ := startGated(t)
	stream := running(t, s, g)
	plain := s.raw("Connection: close\r\n" + withLength(`{"prompt": "hi"}`))
	await(t, "the second request", func() bool {
		stats := s.Service.Stats() // it may be in time for the step that fails
		return stats.Running+stats.Waiting == 2
	})
	g <- errors.New("illegal address")
	reply, err := stream.rest()
	must(t, err)
	if e := reply.Error; e == nil || e.Code != "engine_failed" || e.Type != "server_error" || !strings.Contains(e.Message, "illegal address") {
		t.Errorf("the stream ends in %+v", e)
	}
	if text, _ := io.ReadAll(plain); !strings.HasPrefix(string(text), "HTTP/1.1 503") || !strings.Contains(string(text), "illegal address") {
		t.Errorf("got %s", text)
	}
	s.refused(http.MethodGet, "/health", "", http.StatusServiceUnavailable, "engine_failed", "")
	s.refused(http.MethodPost, textPath, longStream, http.StatusServiceUnavailable, "engine_failed", "")
	if s.terminate(); !errors.Is(s.wait(), engine.ErrFailed) {
		t.Errorf("Serve returns %v", s.wait())
	}
}
