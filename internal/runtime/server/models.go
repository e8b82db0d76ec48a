package server

import (
	"net/http"
	"path/filepath"
	"slices"

	"github.com/kerf/kerf/internal/runtime/adapter"
)

type modelCard struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`
	Root    string `json:"root"`
	// Parent is the base model of an adapter.
	Parent  *string `json:"parent"`
	Context int     `json:"max_model_len"`
}

func (s *Server) card(name string) modelCard {
	return modelCard{ID: name, Object: "model", Created: s.started.Unix(), OwnedBy: "kerf", Root: s.Names[0], Context: s.Model.Context()}
}

// adapterCard shows a path only if a client gave it, and then from the folder of adapters on.
func (s *Server) adapterCard(info adapter.Info) modelCard {
	card := s.card(info.Name)
	if card.Root, card.Parent = info.Name, &s.Names[0]; info.Folder.Root != "" {
		card.Root = filepath.ToSlash(info.Folder.Path)
	}
	return card
}

func (s *Server) listModels(x *exchange) error {
	var cards []modelCard
	for _, name := range s.Names {
		cards = append(cards, s.card(name))
	}
	if s.Adapters.Manager != nil {
		for _, info := range s.Adapters.Manager.List() {
			cards = append(cards, s.adapterCard(info))
		}
	}
	return x.reply(http.StatusOK, map[string]any{"object": "list", "data": cards})
}

func (s *Server) findModel(name string) (modelCard, error) {
	if slices.Contains(s.Names, name) {
		return s.card(name), nil
	}
	if s.Adapters.Manager != nil {
		if info, err := s.Adapters.Manager.Get(name); err == nil {
			return s.adapterCard(info), nil
		}
	}
	return modelCard{}, s.unknownModel(name)
}

func (s *Server) showModel(x *exchange) error {
	card, err := s.findModel(x.request.PathValue("name"))
	if err != nil {
		return err
	}
	return x.reply(http.StatusOK, card)
}

// checkModel refuses another model's name. A request may leave the name out.
func (s *Server) checkModel(body object) {
	if name := body.text("model"); name != "" {
		if _, err := s.findModel(name); err != nil {
			body.refuse(err)
		}
	}
}

func (s *Server) unknownModel(name string) error {
	return fail(http.StatusNotFound, "model_not_found", "model", "the model %.200q does not exist; this server has %q", name, s.Names[0])
}

func needsTokenizer(param string) error {
	return unsupported(param, "needs a tokenizer, and the model has none; give /v1/completions token ids")
}
