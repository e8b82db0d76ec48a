// Package hub turns a model's name into a folder, downloading into the cache that huggingface_hub uses.
package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
)

// Want is a set of a model's parts.
type Want uint8

// The parts of a model.
const (
	Config    Want = 1 << iota // config.json and generation_config.json
	Tokenizer                  // tokenizer.json, its configuration and the chat template
	Weights                    // model.safetensors, or an index and its shards
)

const configFile = "config.json"

// parts lists each part's files. The required file is fetched last, so that an
// interrupted download does not look whole when the server is out of reach.
var parts = []struct {
	want     Want
	optional []string
	required string
}{
	{Config, []string{"generation_config.json"}, configFile},
	{Tokenizer, []string{
		"tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja", "additional_chat_templates/tool_use.jinja",
	}, "tokenizer.json"},
}

// Files returns the names that the config and tokenizer parts may have in a folder.
func Files(want Want) (names []string) {
	for _, part := range parts {
		if want&part.want != 0 {
			names = append(append(names, part.optional...), part.required)
		}
	}
	return names
}

// Resolve returns the folder that holds the wanted parts of a model. The model is a folder, which is
// returned as it is, or a Hugging Face name: org/name or org/name@revision. Progress may be nil.
func Resolve(ctx context.Context, model string, want Want, progress io.Writer) (dir string, err error) {
	if info, err := os.Stat(model); err == nil {
		if !info.IsDir() {
			return "", fmt.Errorf("%s is a file; give the folder that holds %s", model, configFile)
		}
		return model, nil
	} else if errors.Is(err, os.ErrPermission) && !namePattern.MatchString(model) {
		return "", err
	}
	name, err := parseName(model)
	if err != nil {
		return "", err
	}
	settings, err := readSettings()
	if err != nil {
		return "", err
	}
	if progress == nil {
		progress = io.Discard
	}
	client := newClient(settings, name, progress)
	defer client.close()

	if dir, err = resolveName(ctx, client, newCache(settings.cacheDir, name), want); err != nil {
		return "", fmt.Errorf("%s: %w", model, err)
	}
	return dir, nil
}

var errOffline = errors.New("HF_HUB_OFFLINE forbids downloading")

func resolveName(ctx context.Context, client *client, cache cache, want Want) (string, error) {
	if client.offline {
		return fromCache(ctx, cache, client.name.revision, want, errOffline)
	}
	if revision := client.name.revision; commitPattern.MatchString(revision) {
		// A commit never changes, so a complete copy of it needs no question to the server.
		if s := (snapshot{cache: cache, commit: revision}); s.knowsOptional(want) && s.holds(ctx, want) {
			return s.dir(), nil
		}
	}
	commit, err := client.commit(ctx)
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	if err != nil {
		return fromCache(ctx, cache, client.name.revision, want, err)
	}
	s := snapshot{cache: cache, commit: commit, client: client}
	if err := s.gather(ctx, want); err != nil {
		return "", err
	}
	// Offline, the ref decides. So it moves last, and never to a snapshot that serves less.
	if previous, ok := cache.readRef(client.name.revision); !ok || s.replaces(ctx, previous) {
		_ = cache.writeRef(client.name.revision, commit) // A read-only cache serves all the same.
	}
	return s.dir(), nil
}

// fromCache resolves without the server. If the cache cannot serve, the error is why the server was not used.
func fromCache(ctx context.Context, cache cache, revision string, want Want, why error) (string, error) {
	commit, ok := cache.readRef(revision)
	if !ok {
		if _, refused := errors.AsType[*statusError](why); refused {
			return "", why
		}
		return "", fmt.Errorf("no such folder, no copy in the cache (%s), and %w", cache.root, why)
	}
	s := snapshot{cache: cache, commit: commit}
	if err := s.gather(ctx, want); err != nil {
		return "", fmt.Errorf("%w, and %w", err, why)
	}
	return s.dir(), nil
}
