package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/kerf/kerf/internal/runtime/bench"
)

// benchName is the served name of a benchmark's model.
const benchName = "bench"

type benchServe struct {
	benchFlags
	modelFlags
	Cases []benchCase `default:"1x512,32x1k" help:"Streams x prompt tokens, separated by commas."`
	Steps int         `default:"256" help:"Decode steps to take the mean of."`
}

func (b *benchServe) Run(ctx context.Context, c *console) error {
	if err := checkCount("--steps", b.Steps, len(b.Cases)); err != nil {
		return err
	}
	m, err := b.open(ctx, b.options(b.Model, c.log))
	if err != nil {
		return err
	}
	source, flags := b.Model, b.modelFlags
	if source == "" {
		if source, err = os.MkdirTemp("", "kerf-bench"); err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(source) }()
		if err := bench.WriteFolder(source, m.Config.Shape); err != nil {
			return err
		}
		flags.RandomWeights = true
	}
	server, err := startChildServer(ctx, append(flags.arguments(), "--served-model-name="+benchName, "--", source))
	if err != nil {
		return err
	}
	defer server.stop()
	load := bench.Load{Client: server.client, URL: server.url, Model: m, Name: benchName, Steps: b.Steps}
	if b.Adapter != "" {
		load.Name = folderName(b.Adapter)
	}
	report := benchReport[bench.ServeResult]{Device: "loopback"}
	if report.Results, err = load.Run(ctx, plainCases(b.Cases)); err != nil {
		return err
	}
	return report.print(c, b.benchFlags)
}

// arguments spells the flags for another process.
func (f *modelFlags) arguments() []string {
	args := f.rankArguments()
	for name, value := range map[string]any{
		"kv": f.KV, "calibration": f.Calibration, "weights": string(f.Weights), "page-tokens": f.PageTokens,
		"device": f.Device, "graphs": f.Graphs, "random-weights": f.RandomWeights, "threads": f.Threads,
		"max-num-seqs": f.MaxNumSeqs, "max-num-batched-tokens": int(f.MaxNumBatchedTokens), "max-model-len": int(f.MaxModelLen),
		"kv-memory": int(f.KVMemory), "adapter": f.Adapter,
	} {
		if value != "" && value != 0 && value != false {
			args = append(args, fmt.Sprintf("--%s=%v", name, value))
		}
	}
	for name, budget := range map[string]*tokenCount{"select": f.Select, "evict": f.Evict} {
		if budget != nil {
			args = append(args, fmt.Sprintf("--%s=%d", name, *budget))
		}
	}
	for _, dir := range f.Kernels {
		args = append(args, "--kernels="+dir)
	}
	return args
}

// childServer is a kerf serve that this process started.
type childServer struct {
	url    string
	client *http.Client
	kill   context.CancelFunc
	exited chan struct{}
}

// startChildServer returns once the server is healthy.
func startChildServer(ctx context.Context, args []string) (*childServer, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	// A transport of its own takes no proxy from the environment.
	s := &childServer{url: fmt.Sprintf("http://127.0.0.1:%d", port), client: &http.Client{Transport: &http.Transport{}}, exited: make(chan struct{})}
	ctx, s.kill = context.WithCancel(ctx)
	command := exec.CommandContext(ctx, self, append([]string{"serve", "--host=127.0.0.1", fmt.Sprintf("--port=%d", port)}, args...)...)
	command.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "KERF_API_KEY=") || strings.HasPrefix(entry, "KERF_TENANT_KEY=")
	})
	var log bytes.Buffer
	command.Stderr = &log
	go func() {
		defer close(s.exited)
		err = command.Run()
	}()
	for !s.healthy(ctx) {
		select {
		case <-s.exited:
			s.kill()
			if _, reason, found := strings.Cut("\n"+log.String(), "\nkerf: "); found {
				return nil, errors.New(strings.TrimSpace(reason))
			}
			return nil, fmt.Errorf("the server ended before it was ready: %w", err)
		case <-time.After(20 * time.Millisecond):
		}
	}
	return s, nil
}

func freePort() (int, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return 0, err
	}
	return listener.Addr().(*net.TCPAddr).Port, listener.Close()
}

func (s *childServer) healthy(ctx context.Context) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url+"/health", nil)
	if err != nil {
		return false
	}
	response, err := s.client.Do(request)
	if err != nil {
		return false
	}
	_ = response.Body.Close()
	return response.StatusCode == http.StatusOK
}

func (s *childServer) stop() {
	s.kill()
	<-s.exited
}
