package server

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"slices"

	"github.com/kerf/kerf/internal/runtime/adapter"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
)

const maxPathBytes = 4096

// Adapters is how a server offers them. The zero value offers none.
type Adapters struct {
	Manager *adapter.Manager
	// Default, unless empty, names the one for requests that give no model.
	Default string
	// Root is the folder that clients may load from. Without it, they neither load nor unload.
	Root string
	// Admins, unless empty, are the only tenants that may load and unload.
	Admins []string
}

// adapterName is empty for the base model.
func (s *Server) adapterName(body object) string {
	switch name := body.text("model"); {
	case name == "":
		return s.Adapters.Default
	case slices.Contains(s.Names, name):
		return ""
	default:
		return name
	}
}

// submit queues requests under the named adapter, if any, which the service then keeps for as long as they need it.
func (s *Server) submit(x *exchange, name string, requests []batch.Request) (*engine.Stream, error) {
	ctx := x.request.Context()
	if name == "" {
		return s.Service.Submit(ctx, requests)
	}
	x.facts = append(x.facts, slog.String("adapter", name))
	return s.Service.SubmitUnder(ctx, requests, func(replica int) (batch.Adapter, error) {
		lease, err := s.Adapters.Manager.Replica(replica).Use(ctx, name)
		if errors.Is(err, adapter.ErrUnknown) {
			err = s.unknownModel(name)
		}
		return lease, err
	})
}

// readChange reads what the bodies of a load and an unload have in common.
func (s *Server) readChange(x *exchange) (body object, name string, err error) {
	if s.Adapters.Root == "" {
		return body, "", fail(http.StatusNotFound, "unknown_url", "", "adapters are loaded and unloaded only on a server that was started with --adapters DIR")
	}
	var tenant string
	if len(s.Adapters.Admins) == 0 {
		body, err = x.readBody()
	} else if body, tenant, err = s.readTenantsBody(x); err == nil && !slices.Contains(s.Adapters.Admins, tenant) {
		err = fail(http.StatusForbidden, "not_an_admin", "user", "this tenant may not load or unload adapters")
	}
	if err != nil {
		return body, "", err
	}
	body.require("lora_name")
	name = body.text("lora_name")
	if err := adapter.CheckName(name); err != nil {
		body.invalid("lora_name", "is not valid: %v", err)
	} else {
		x.facts = append(x.facts, slog.String("adapter", name))
	}
	return body, name, body.err()
}

func (s *Server) loadAdapter(x *exchange) error {
	body, name, err := s.readChange(x)
	if err != nil {
		return err
	}
	add, folder := s.Adapters.Manager.Add, s.readFolder(body)
	if body.flag("load_inplace", false) {
		add = s.Adapters.Manager.Replace
	}
	if slices.Contains(s.Names, name) {
		body.invalid("lora_name", "is a name of the base model")
	}
	if err := body.err(); err != nil {
		return err
	}
	if err := add(name, folder); err != nil {
		return changeFailure(name, err)
	}
	return x.replyText(fmt.Sprintf("Success: LoRA adapter '%s' added successfully.", name))
}

func (s *Server) readFolder(body object) adapter.Folder {
	path := body.text("lora_path")
	if path == "" || len(path) > maxPathBytes {
		body.invalid("lora_path", "is required, and has at most %d bytes", maxPathBytes)
		return adapter.Folder{}
	}
	folder, err := adapter.Within(s.Adapters.Root, path)
	if err != nil {
		body.invalid("lora_path", "is not valid: %v", err)
	}
	return folder
}

// changeFailure keeps vLLM's words for a name that is taken, since clients look for them.
func changeFailure(name string, err error) error {
	switch {
	case errors.Is(err, adapter.ErrExists):
		return invalid("lora_name", "'%s' has already been loaded; set load_inplace to replace it", name)
	case errors.Is(err, adapter.ErrPinned):
		return invalid("lora_name", "'%s' is pinned by --pin-lora, so clients cannot replace or unload it", name)
	case errors.Is(err, fs.ErrNotExist):
		return fail(http.StatusNotFound, "adapter_not_found", "lora_path", "no adapter is at lora_path: %v", err)
	}
	return fail(http.StatusBadRequest, "invalid_adapter", "lora_path", "%v", err)
}

func (s *Server) unloadAdapter(x *exchange) error {
	_, name, err := s.readChange(x)
	if err != nil {
		return err
	}
	// No client could pin it again, nor load it if it is outside the root.
	if info, err := s.Adapters.Manager.Get(name); err == nil && info.Pinned {
		return changeFailure(name, adapter.ErrPinned)
	}
	if err := s.Adapters.Manager.Remove(name); err != nil {
		return fail(http.StatusNotFound, "adapter_not_found", "lora_name", "the adapter '%s' cannot be found", name)
	}
	return x.replyText(fmt.Sprintf("Success: LoRA adapter '%s' removed successfully.", name))
}
