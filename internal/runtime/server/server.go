// Package server answers OpenAI's HTTP API, and vLLM's additions to it, with an engine.Service.
package server

import (
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/kerf/kerf/internal/runtime/access"
	"github.com/kerf/kerf/internal/runtime/chat"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/metrics"
	"github.com/kerf/kerf/internal/runtime/toolcall"
)

// Config is what a server is made of.
type Config struct {
	// Names are those that the model answers to. Replies carry the first.
	Names   []string
	Model   *engine.Model
	Service *engine.Service
	// Text is nil without a tokenizer, and Template without a chat template too.
	Text      *engine.Text
	Template  *chat.Template
	ToolStyle toolcall.Style
	Pins      Pins
	Adapters  Adapters
	Limits    Limits
	Guard     *access.Guard
	Metrics   *metrics.Metrics
	Log       *slog.Logger
}

// Server serves one model.
type Server struct {
	Config
	started  time.Time
	draining atomic.Bool
}

// New returns a server that is not yet listening.
func New(config Config) *Server { return &Server{Config: config, started: time.Now()} }

func (s *Server) vocab() int { return s.Model.Config.Shape.Vocab }

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	add := func(method, path string, handler http.Handler) {
		mux.Handle(method+" "+path, handler)
		mux.Handle(path, s.logged(func(x *exchange) error {
			x.writer.Header().Set("Allow", method)
			return fail(http.StatusMethodNotAllowed, "method_not_allowed", "", "this path takes only %s", method)
		}))
	}
	add(http.MethodPost, "/v1/chat/completions", s.logged(s.chat))
	add(http.MethodPost, "/v1/completions", s.logged(s.complete))
	add(http.MethodGet, "/v1/models", s.logged(s.listModels))
	add(http.MethodGet, "/v1/models/{name...}", s.logged(s.showModel))
	add(http.MethodPost, "/v1/load_lora_adapter", s.logged(s.loadAdapter))
	add(http.MethodPost, "/v1/unload_lora_adapter", s.logged(s.unloadAdapter))
	add(http.MethodPost, "/tokenize", s.logged(s.tokenize))
	add(http.MethodPost, "/detokenize", s.logged(s.detokenize))
	add(http.MethodGet, "/health", http.HandlerFunc(s.health))
	add(http.MethodGet, "/metrics", s.Metrics.Handler())
	mux.Handle("/", s.logged(func(x *exchange) error {
		return fail(http.StatusNotFound, "unknown_url", "", "there is nothing at %.200q", x.request.URL.Path)
	}))
	return s.Guard.Middleware(mux, func(w http.ResponseWriter, err error) {
		s.logged(func(*exchange) error { return unauthorized("invalid_api_key", "", err) })(w, &http.Request{})
	})
}

// logged runs a handler, reports its failure to the client, and logs one line.
func (s *Server) logged(handle func(*exchange) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		x := newExchange(w, r, &s.Limits)
		// net/http writes the end of a stream after the handler returns.
		defer x.allowWrite()
		status, level := http.StatusOK, slog.LevelInfo
		if err := handle(x); err != nil {
			f := asFailure(err)
			_ = x.report(f) // the first failure is the one to log
			status, x.facts = f.status, append(x.facts, slog.String("code", f.code))
			if status >= http.StatusInternalServerError {
				level, x.facts = slog.LevelError, append(x.facts, slog.String("error", f.message))
			}
		}
		s.Log.LogAttrs(r.Context(), level, "request", append([]slog.Attr{
			slog.String("route", r.Pattern), slog.Int("status", status), slog.Duration("took", time.Since(x.arrived).Round(time.Microsecond)),
		}, x.facts...)...)
	}
}

// health is not logged, since probes and routers ask many times a second.
func (s *Server) health(w http.ResponseWriter, r *http.Request) {
	err := s.Service.Err()
	if err == nil && s.draining.Load() {
		err = engine.ErrDraining
	}
	if err != nil {
		_ = newExchange(w, r, &s.Limits).report(asFailure(err)) // nobody is left to tell
	}
}
