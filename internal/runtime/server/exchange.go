package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"
)

// writeBytes is the most that must leave within one write timeout.
const writeBytes = 256 << 10

var (
	errClientLost = errors.New("the client is gone")
	errNotReading = fail(statusClientLeft, "client_not_reading", "", "the client stopped reading")
)

// exchange is one request and its reply. A write has a deadline, and the wait between writes has none.
type exchange struct {
	writer  http.ResponseWriter
	request *http.Request
	control *http.ResponseController
	limits  *Limits
	arrived time.Time

	pending bytes.Buffer
	encoder *json.Encoder
	// replied says that the status has been sent, and streaming that events follow it.
	replied, streaming bool
	// facts go to the log, and hold no prompt, key or token.
	facts []slog.Attr
}

func newExchange(w http.ResponseWriter, r *http.Request, limits *Limits) *exchange {
	x := &exchange{writer: w, request: r, control: http.NewResponseController(w), limits: limits, arrived: time.Now()}
	x.encoder = json.NewEncoder(&x.pending)
	x.encoder.SetEscapeHTML(false)
	return x
}

func (x *exchange) reply(status int, body any) error {
	if err := x.encoder.Encode(body); err != nil {
		return err
	}
	return x.sendPending(status, "application/json")
}

func (x *exchange) replyText(text string) error {
	x.pending.WriteString(text)
	x.writer.Header().Set("X-Content-Type-Options", "nosniff")
	return x.sendPending(http.StatusOK, "text/plain; charset=utf-8")
}

func (x *exchange) sendPending(status int, contentType string) error {
	x.writer.Header().Set("Content-Length", strconv.Itoa(x.pending.Len()))
	x.sendStatus(status, contentType)
	return x.flush()
}

func (x *exchange) sendStatus(status int, contentType string) {
	x.writer.Header().Set("Content-Type", contentType)
	x.writer.WriteHeader(status)
	x.replied = true
}

func (x *exchange) startEvents() error {
	x.writer.Header().Set("Cache-Control", "no-cache")
	x.writer.Header().Set("X-Accel-Buffering", "no")
	x.sendStatus(http.StatusOK, "text/event-stream")
	x.streaming = true
	return x.flush()
}

// event adds a server-sent event to the next flush.
func (x *exchange) event(data any) error {
	x.pending.WriteString("data: ")
	err := x.encoder.Encode(data)
	x.pending.WriteByte('\n')
	return err
}

func (x *exchange) endEvents() error {
	x.pending.WriteString("data: [DONE]\n\n")
	return x.flush()
}

func (x *exchange) flush() error {
	defer x.pending.Reset()
	defer x.setDeadline(time.Time{})
	x.allowWrite()
	for part := range slices.Chunk(x.pending.Bytes(), writeBytes) {
		if _, err := x.writer.Write(part); err != nil {
			return lost(err)
		}
		if len(part) == writeBytes {
			x.allowWrite()
		}
	}
	return lost(x.control.Flush())
}

func lost(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errNotReading
	}
	return errClientLost
}

func (x *exchange) allowWrite() { x.setDeadline(time.Now().Add(x.limits.WriteTimeout)) }

func (x *exchange) setDeadline(at time.Time) {
	_ = x.control.SetWriteDeadline(at) // it fails on a closed connection, as the write then does
}

// report tells the client of a failure, if it can still be told.
func (x *exchange) report(f *failure) error {
	switch {
	case x.streaming:
		return errors.Join(x.event(f.body()), x.endEvents())
	case x.replied:
		return nil
	case f.status == http.StatusTooManyRequests:
		x.writer.Header().Set("Retry-After", "1")
	case f.status == http.StatusUnauthorized:
		x.writer.Header().Set("WWW-Authenticate", "Bearer")
	}
	return x.reply(f.status, f.body())
}
