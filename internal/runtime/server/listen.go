package server

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"time"
)

// lastWords is the time that replies get to leave in, once the drain timeout has cut them short.
const lastWords = time.Second

// Serve answers on a listener until ctx ends, and then drains. It returns the engine's failure, if it had one.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler:           s.routes(),
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: min(headerTimeout, s.Limits.ReadTimeout),
		ReadTimeout:       s.Limits.ReadTimeout,
		WriteTimeout:      s.Limits.WriteTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(s.Log.Handler(), slog.LevelError),
	}
	defer server.Close()
	stopped := make(chan error, 1)
	go func() { stopped <- server.Serve(listener) }()
	select {
	case err := <-stopped:
		return err
	case <-ctx.Done():
	}
	s.drain(server)
	return s.Service.Err()
}

// drain keeps the port open while requests run, so that /health can say why new ones are refused.
func (s *Server) drain(server *http.Server) {
	s.draining.Store(true)
	s.Log.Info("draining", "timeout", s.Limits.DrainTimeout)
	ctx, cancel := context.WithTimeout(context.Background(), s.Limits.DrainTimeout)
	defer cancel()
	overdue := s.Service.Drain(ctx)

	deadline, _ := ctx.Deadline()
	ctx, cancel = context.WithTimeout(context.Background(), max(time.Until(deadline), lastWords))
	defer cancel()
	if cmp.Or(overdue, server.Shutdown(ctx)) != nil {
		s.Log.Warn("the drain timeout cut requests short")
	}
	s.Log.Info("stopped")
}
