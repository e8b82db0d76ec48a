package hub

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/kerf/kerf/internal/runtime/safetensors"
)

// snapshot is one commit of a model. Without a client it has only what the cache holds.
type snapshot struct {
	cache  cache
	commit string
	client *client
}

func (s snapshot) dir() string { return s.cache.file(s.commit, "") }

// holds reports whether the cache alone can serve the parts.
func (s snapshot) holds(ctx context.Context, want Want) bool {
	s.client = nil
	return s.gather(ctx, want) == nil
}

// knowsOptional reports whether each optional file is cached or known to be absent.
// Another program may have fetched tokenizer.json, say, and not the chat template.
func (s snapshot) knowsOptional(want Want) bool {
	for _, part := range parts {
		for _, file := range part.optional {
			if want&part.want != 0 && !exists(s.cache.file(s.commit, file)) && !s.cache.knownAbsent(s.commit, file) {
				return false
			}
		}
	}
	return true
}

// replaces reports whether the snapshot holds every part that another commit's does.
func (s snapshot) replaces(ctx context.Context, commit string) bool {
	other := snapshot{cache: s.cache, commit: commit}
	return !slices.ContainsFunc([]Want{Config, Tokenizer, Weights}, func(part Want) bool {
		return other.holds(ctx, part) && !s.holds(ctx, part)
	})
}

func (s snapshot) gather(ctx context.Context, want Want) error {
	for _, part := range parts {
		if want&part.want == 0 {
			continue
		}
		for _, file := range part.optional {
			if _, err := s.fetch(ctx, file); err != nil {
				return err
			}
		}
		if err := s.require(ctx, part.required); err != nil {
			return err
		}
	}
	if want&Weights != 0 {
		return s.gatherWeights(ctx)
	}
	return nil
}

func (s snapshot) gatherWeights(ctx context.Context) error {
	if found, err := s.fetch(ctx, safetensors.SingleFile); found || err != nil {
		return err
	}
	found, err := s.fetch(ctx, safetensors.IndexFile)
	if err != nil {
		return err
	}
	if !found {
		return s.lacks("safetensors weights (Kerf reads neither PyTorch pickles nor GGUF)")
	}
	index, err := safetensors.ReadIndex(s.cache.file(s.commit, safetensors.IndexFile))
	if err != nil {
		return err
	}
	for _, shard := range index.Shards() {
		if err := s.require(ctx, shard); err != nil {
			return err
		}
	}
	return nil
}

func (s snapshot) require(ctx context.Context, file string) error {
	found, err := s.fetch(ctx, file)
	if err == nil && !found {
		return s.lacks(file)
	}
	return err
}

func (s snapshot) lacks(what string) error {
	if s.client == nil {
		return fmt.Errorf("the cached copy has no %s", what)
	}
	return fmt.Errorf("the model has no %s", what)
}

// fetch puts a file into the snapshot, and reports whether the model has it.
func (s snapshot) fetch(ctx context.Context, file string) (bool, error) {
	if exists(s.cache.file(s.commit, file)) {
		return true, nil
	}
	if s.client == nil || s.cache.knownAbsent(s.commit, file) {
		return false, nil
	}
	remote, err := s.client.stat(ctx, s.commit, file)
	if status, ok := errors.AsType[*statusError](err); ok && status.fileAbsent() {
		// A mirror's bare 404 may pass; only an answer that names the commit is worth remembering.
		if status.commit == s.commit {
			s.cache.markAbsent(s.commit, file)
		}
		return false, nil
	}
	if err == nil {
		err = s.store(ctx, remote)
	}
	if err != nil {
		return false, fmt.Errorf("%s: %w", file, err)
	}
	return true, nil
}

func (s snapshot) store(ctx context.Context, remote remoteFile) error {
	unlock, err := s.cache.lock(ctx, remote.etag, func() {
		s.client.say("Waiting for another process that is downloading %s", remote.name)
	})
	if err != nil {
		return err
	}
	defer unlock()

	if exists(s.cache.file(s.commit, remote.name)) {
		return nil
	}
	blob := s.cache.blob(remote.etag)
	if info, err := os.Stat(blob); err != nil || remote.size >= 0 && info.Size() != remote.size {
		if err := s.client.download(ctx, remote, blob); err != nil {
			return err
		}
	}
	return s.cache.link(s.commit, remote.name, blob)
}
