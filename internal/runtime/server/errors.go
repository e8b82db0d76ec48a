package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/kerf/kerf/internal/runtime/adapter"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
)

// statusClientLeft is nginx's status for a request whose client has gone. Only logs show it.
const statusClientLeft = 499

// failure is an error as a client sees it. The message may quote the request, so it is never logged.
type failure struct {
	status               int
	code, param, message string
}

func (f *failure) Error() string { return f.message }

func fail(status int, code, param, format string, args ...any) *failure {
	return &failure{status, code, param, fmt.Sprintf(format, args...)}
}

// invalid refuses a parameter. The format continues a sentence that starts with its name.
func invalid(param, format string, args ...any) *failure {
	return fail(http.StatusBadRequest, "invalid_value", param, "%s %s", param, fmt.Sprintf(format, args...))
}

func unsupported(param, format string, args ...any) *failure {
	return fail(http.StatusBadRequest, "unsupported_parameter", param, "%s %s", param, fmt.Sprintf(format, args...))
}

func unauthorized(code, param string, err error) *failure {
	return fail(http.StatusUnauthorized, code, param, "%v", err)
}

// badPrompt reports a prompt that the template, the tokenizer or the engine refused.
func badPrompt(param string, err error) *failure {
	code := "invalid_value"
	if errors.Is(err, batch.ErrTooLong) || errors.Is(err, batch.ErrTooLarge) || errors.Is(err, batch.ErrQuota) {
		code = "context_length_exceeded"
	}
	return fail(http.StatusBadRequest, code, param, "%v", err)
}

func asFailure(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	switch {
	case errors.Is(err, engine.ErrQueueFull):
		return fail(http.StatusTooManyRequests, "queue_full", "", "%v", err)
	case errors.Is(err, engine.ErrDraining):
		return fail(http.StatusServiceUnavailable, "shutting_down", "", "%v", err)
	case errors.Is(err, engine.ErrFailed):
		return fail(http.StatusServiceUnavailable, "engine_failed", "", "%v", err)
	case errors.Is(err, adapter.ErrAllPinned), errors.Is(err, adapter.ErrReload):
		return fail(http.StatusServiceUnavailable, "adapter_unavailable", "model", "%v", err)
	case errors.Is(err, context.Canceled), errors.Is(err, errClientLost):
		return fail(statusClientLeft, "client_left", "", "the connection was closed")
	}
	return fail(http.StatusInternalServerError, "internal_error", "", "%v", err)
}

type errorBody struct {
	Error errorDetail `json:"error"`
}

type errorDetail struct {
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    string  `json:"code"`
}

func (f *failure) body() errorBody {
	kind := "invalid_request_error"
	switch {
	case f.status == http.StatusUnauthorized:
		kind = "authentication_error"
	case f.status == http.StatusForbidden:
		kind = "permission_error"
	case f.status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case f.status >= http.StatusInternalServerError:
		kind = "server_error"
	}
	return errorBody{errorDetail{Message: f.message, Type: kind, Param: orNull(f.param), Code: f.code}}
}

func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
