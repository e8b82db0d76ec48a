package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"strconv"

	"github.com/dustin/go-humanize"

	"github.com/kerf/kerf/internal/runtime/access"
	"github.com/kerf/kerf/internal/runtime/chat"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/metrics"
	"github.com/kerf/kerf/internal/runtime/server"
)

// Run does the cheap things that can fail first. Connections wait at the bound port while the weights load.
func (s *serveCommand) Run(ctx context.Context, c *console) (err error) {
	config := server.Config{Names: s.names(), Limits: s.limits(), Log: slog.New(slog.NewTextHandler(c.log, nil))}
	if err := s.check(); err != nil {
		return err
	}
	if config.Guard, err = access.FromEnvironment(); err != nil {
		return err
	}
	if s.TenantQuota > 0 && !config.Guard.HasTenants() {
		return fmt.Errorf("--tenant-quota needs tenants; set %s", access.TenantKeyVariable)
	}
	if err := s.checkAdapters(&config); err != nil {
		return err
	}
	if config.Pins, err = server.ReadPins(s.PinSystemPrompt); err != nil {
		return fmt.Errorf("--pin-system-prompt: %w", err)
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(s.Host, strconv.Itoa(s.Port)))
	if err != nil {
		return fmt.Errorf("%w; choose another --host or --port", err)
	}
	defer listener.Close()
	if address := listener.Addr().(*net.TCPAddr); !address.IP.IsLoopback() && !config.Guard.HasAPIKey() {
		config.Log.Warn("other machines can connect with no key; set " + access.APIKeyVariable)
	}
	return s.serve(ctx, c, config, listener)
}

func (s *serveCommand) serve(ctx context.Context, c *console, config server.Config, listener net.Listener) (err error) {
	if config.Model, err = s.openModel(ctx, s.engineOptions(c.log)); err != nil {
		return err
	}
	defer config.Model.WakeGPU()()
	if err := s.loadText(ctx, &config); err != nil {
		return err
	}
	running, err := config.Model.Start(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, running.Close()) }()
	if config.Adapters, err = s.loadAdapters(ctx, running.Adapters); err != nil {
		return err
	}
	config.Service = running.Serve(engine.ServiceOptions{MaxQueued: s.MaxQueued})
	if err := config.Service.Err(); err != nil {
		return err
	}
	if held := running.CacheTokens(); held < running.Limits.Context {
		config.Log.Warn("the cache cannot hold one sequence of the full context, so longer requests are refused or end early; "+
			"give it more memory, lower --max-model-len or choose a smaller --kv", "cache_tokens", held)
	}
	described := metrics.Config{Context: running.Limits.Context, KV: s.KV, PrefixCache: s.EnablePrefixCaching}
	if running.Adapters != nil {
		described.Adapters = running.Adapters.Usage
	}
	config.Metrics = metrics.New(config.Names[0], described, config.Service.Stats)
	config.Log.Info("serving", "url", "http://"+listener.Addr().String(), "model", config.Names[0], "device", running.Device,
		"max_model_len", running.Limits.Context, "cache", humanize.IBytes(uint64(running.CacheBytes)))
	return server.New(config).Serve(ctx, listener)
}

// loadText loads what the model has of a tokenizer and a chat template. One that is damaged is an error.
func (s *serveCommand) loadText(ctx context.Context, config *server.Config) (err error) {
	if err = fs.ErrNotExist; s.Model != "" {
		config.Text, err = config.Model.Text(ctx)
	}
	if errors.Is(err, fs.ErrNotExist) && len(config.Pins) == 0 {
		config.Log.Warn("the model has no tokenizer, so prompts must be token ids and answers have no text")
		return nil
	}
	if err != nil {
		return err
	}
	config.Template, err = config.Text.Template()
	if errors.Is(err, chat.ErrNoTemplate) {
		config.Log.Warn("the model has no chat template, so only /v1/completions generates")
		return nil
	}
	if err == nil {
		config.ToolStyle = s.toolStyle(config.Template)
	}
	return err
}
