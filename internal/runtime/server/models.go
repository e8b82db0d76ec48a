package server

import (
	"net/http"
	"slices"
)

type modelCard struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`
	Context int    `json:"max_model_len"`
}

func (s *Server) card(name string) modelCard {
	return modelCard{ID: name, Object: "model", Created: s.started.Unix(), OwnedBy: "kerf", Context: s.Model.Context()}
}

func (s *Server) listModels(x *exchange) error {
	cards := make([]modelCard, len(s.Names))
	for i, name := range s.Names {
		cards[i] = s.card(name)
	}
	return x.reply(http.StatusOK, map[string]any{"object": "list", "data": cards})
}

func (s *Server) showModel(x *exchange) error {
	name := x.request.PathValue("name")
	if !slices.Contains(s.Names, name) {
		return s.unknownModel(name)
	}
	return x.reply(http.StatusOK, s.card(name))
}

// checkModel refuses another model's name. A request may leave the name out.
func (s *Server) checkModel(body object) {
	if name := body.text("model"); name != "" && !slices.Contains(s.Names, name) {
		body.refuse(s.unknownModel(name))
	}
}

func (s *Server) unknownModel(name string) error {
	return fail(http.StatusNotFound, "model_not_found", "model", "the model %.200q does not exist; this server has %q", name, s.Names[0])
}

func needsTokenizer(param string) error {
	return unsupported(param, "needs a tokenizer, and the model has none; give /v1/completions token ids")
}
