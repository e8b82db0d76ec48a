package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kerf/kerf/internal/runtime/access"
	"github.com/kerf/kerf/internal/runtime/adapter"
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/server"
)

const (
	defaultSlots = 8
	// defaultSlotRank is for adapters that are not known at the start.
	defaultSlotRank = 64
)

type serveAdapters struct {
	Adapters     string        `type:"filename" placeholder:"DIR" help:"Let clients load and unload the LoRA adapters under this folder."`
	AdapterAdmin []string      `sep:"none" placeholder:"TENANT" help:"A tenant that may load and unload; the others then may not. May be repeated."`
	LoraModules  []namedFolder `sep:"none" placeholder:"NAME=DIR" help:"An adapter to serve from the start. May be repeated."`
	PinLora      []string      `sep:"none" placeholder:"NAME" help:"One of those that keeps its slot. May be repeated."`
	MaxLoras     int           `placeholder:"N" help:"Slots: the most adapters in one batch (default: 8, or fewer if no more can be loaded)."`
	MaxCPULoras  int           `name:"max-cpu-loras" placeholder:"N" help:"Most adapters in host memory (default: four for each slot)."`
	MaxLoraRank  int           `placeholder:"N" help:"Highest rank of an adapter (default: that of those given, and with --adapters at least 64)."`
	EnableLora   bool          `help:"Changes nothing: --adapters, --adapter and --lora-modules turn adapters on."`
}

type namedFolder struct{ name, path string }

// UnmarshalText takes both of vLLM's forms. The JSON one may name a base model, which changes nothing.
func (n *namedFolder) UnmarshalText(text []byte) error {
	var object struct {
		Name, Path string
		Base       string `json:"base_model_name"`
	}
	if !bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
		object.Name, object.Path, _ = strings.Cut(string(text), "=")
	} else {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&object); err != nil {
			return fmt.Errorf("%q is not an object with name and path: %w", text, err)
		}
	}
	if n.name, n.path = object.Name, object.Path; n.path == "" {
		return fmt.Errorf(`%q is neither NAME=DIR nor {"name": NAME, "path": DIR}`, text)
	}
	return nil
}

func (n namedFolder) blame(err error) error {
	return fmt.Errorf("adapter %q in %s: %w", n.name, n.path, err)
}

// folderName is the name under which a server offers --adapter.
func folderName(path string) string {
	absolute, _ := filepath.Abs(path) // after a failure, the path as it is
	return filepath.Base(cmp.Or(absolute, path))
}

// startingAdapters lists --lora-modules and --adapter.
func (s *serveCommand) startingAdapters() []namedFolder {
	if s.Adapter == "" {
		return s.LoraModules
	}
	return append(slices.Clone(s.LoraModules), namedFolder{folderName(s.Adapter), s.Adapter})
}

func (s *serveCommand) checkAdapters(config *server.Config) error {
	taken := slices.Clone(config.Names)
	for _, given := range s.startingAdapters() {
		if slices.Contains(taken, given.name) {
			return given.blame(errors.New("the model or another adapter has that name; give another with --lora-modules NAME=DIR"))
		}
		if err := adapter.CheckName(given.name); err != nil {
			return given.blame(err)
		}
		taken = append(taken, given.name)
	}
	for _, name := range s.PinLora {
		if !slices.Contains(taken[len(config.Names):], name) {
			return fmt.Errorf("--pin-lora is %q, which neither --lora-modules nor --adapter names", name)
		}
	}
	switch info, err := os.Stat(s.Adapters); {
	case len(s.AdapterAdmin) > 0 && (s.Adapters == "" || !config.Guard.HasTenants()):
		return fmt.Errorf("--adapter-admin needs --adapters, and tenants from %s", access.TenantKeyVariable)
	case s.Adapters == "":
	case err != nil || !info.IsDir():
		return fmt.Errorf("--adapters %s is not a folder", s.Adapters)
	case len(s.AdapterAdmin) == 0 && config.Guard.HasTenants():
		config.Log.Warn("any tenant can replace or unload the adapters that others use; give --adapter-admin")
	}
	return nil
}

// openModel sizes the slots, for which it needs the model's config and those of the adapters.
func (s *serveCommand) openModel(ctx context.Context, options engine.Options) (*engine.Model, error) {
	// The engine's own default would leave no way to ask for the base model.
	options.Adapter = ""
	source, starting := benchFlags{Model: s.Model, Shape: s.Shape}, s.startingAdapters()
	model, err := source.open(ctx, options)
	if err != nil || len(starting) == 0 && s.Adapters == "" {
		return model, err
	}
	count, highest := min(len(starting), defaultSlots), 0
	if s.Adapters != "" {
		count, highest = defaultSlots, defaultSlotRank
	}
	for _, given := range starting {
		rank, err := adapter.Rank(adapter.Folder{Path: given.path}, model.Config.Shape)
		if err != nil {
			return nil, given.blame(err)
		}
		highest = max(highest, rank)
	}
	if s.MaxCPULoras > 0 {
		count = min(count, s.MaxCPULoras)
	}
	options.AdapterSlots = backend.AdapterSlots{Count: cmp.Or(s.MaxLoras, count), Rank: cmp.Or(s.MaxLoraRank, highest)}
	options.HostAdapters = s.MaxCPULoras
	needed := len(slices.Compact(slices.Sorted(slices.Values(s.PinLora))))
	if needed < len(starting) || s.Adapters != "" {
		needed++
	}
	if len(s.PinLora) > 0 && needed > options.AdapterSlots.Count {
		return nil, errors.New("--pin-lora leaves no slot for the other adapters; raise --max-loras")
	}
	return source.open(ctx, options)
}

func (s *serveCommand) loadAdapters(ctx context.Context, manager *adapter.Manager) (server.Adapters, error) {
	offered := server.Adapters{Manager: manager, Root: s.Adapters, Admins: s.AdapterAdmin}
	if s.Adapter != "" {
		offered.Default = folderName(s.Adapter)
	}
	for _, given := range s.startingAdapters() {
		if err := manager.Add(given.name, adapter.Folder{Path: given.path}); err != nil {
			return offered, given.blame(err)
		}
	}
	for _, name := range s.PinLora {
		if err := manager.Pin(ctx, name); err != nil {
			return offered, fmt.Errorf("--pin-lora %s: %w", name, err)
		}
	}
	return offered, nil
}
