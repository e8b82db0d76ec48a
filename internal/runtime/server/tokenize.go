package server

import "net/http"

type tokenized struct {
	Count     int      `json:"count"`
	Context   int      `json:"max_model_len"`
	Tokens    []int32  `json:"tokens"`
	Spellings []string `json:"token_strs"`
}

func (s *Server) readText(x *exchange, param string) (object, error) {
	body, err := x.readBody()
	if err != nil {
		return body, err
	}
	if s.checkModel(body); s.Text == nil {
		body.refuse(needsTokenizer(param))
	}
	return body, body.err()
}

func (s *Server) tokenize(x *exchange) error {
	body, err := s.readText(x, "prompt")
	if err != nil {
		return err
	}
	spell := body.flag("return_token_strs", false)
	tokens, err := s.promptOrChatTokens(body)
	if err != nil {
		return err
	}
	reply := tokenized{Count: len(tokens), Context: s.Model.Context(), Tokens: tokens}
	if spell {
		reply.Spellings = make([]string, len(tokens))
		for i, id := range tokens {
			reply.Spellings[i] = s.Text.Spelling(id)
		}
	}
	return x.reply(http.StatusOK, reply)
}

func (s *Server) promptOrChatTokens(body object) ([]int32, error) {
	if body.has("messages") {
		if body.has("prompt") {
			body.invalid("prompt", "cannot be given with messages")
		}
		p, err := s.readConversation(body)
		return p.tokens, err
	}
	body.require("prompt")
	text, addSpecial := body.text("prompt"), body.flag("add_special_tokens", true)
	if err := body.err(); err != nil {
		return nil, err
	}
	tokens, err := s.Text.Prompt(text, addSpecial)
	if err != nil {
		return nil, badPrompt("prompt", err)
	}
	return tokens, nil
}

func (s *Server) detokenize(x *exchange) error {
	body, err := s.readText(x, "tokens")
	if err != nil {
		return err
	}
	body.require("tokens")
	tokens := body.tokens("tokens", max(s.vocab(), s.Text.Size()), max(s.Model.Context(), leastDetokenized))
	if err := body.err(); err != nil {
		return err
	}
	return x.reply(http.StatusOK, map[string]string{"prompt": s.Text.Decode(tokens, false)})
}
