package tokenizer

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/kerf/kerf/internal/textfile"
)

const (
	fileName     = "tokenizer.json"
	maxFileBytes = 256 << 20
	maxID        = 1<<22 - 1
)

// file is tokenizer.json. Its truncation and padding are left out, since transformers turns both off by default.
type file struct {
	Version       string       `json:"version"`
	AddedTokens   []addedToken `json:"added_tokens"`
	Normalizer    *step        `json:"normalizer"`
	PreTokenizer  *step        `json:"pre_tokenizer"`
	Model         modelSpec    `json:"model"`
	PostProcessor *step        `json:"post_processor"`
	Decoder       *step        `json:"decoder"`
}

// step is one stage of the pipeline. Its type says which of the other fields it uses.
type step struct {
	Type string `json:"type"`

	Normalizers   []*step `json:"normalizers"`
	PreTokenizers []*step `json:"pretokenizers"`
	Processors    []*step `json:"processors"`
	Decoders      []*step `json:"decoders"`

	Pattern          patternSpec `json:"pattern"`
	Content          string      `json:"content"`
	Prepend          string      `json:"prepend"`
	Behavior         string      `json:"behavior"`
	Invert           bool        `json:"invert"`
	IndividualDigits bool        `json:"individual_digits"`
	AddPrefixSpace   *bool       `json:"add_prefix_space"`
	UseRegex         *bool       `json:"use_regex"`
	Replacement      string      `json:"replacement"`
	PrependScheme    string      `json:"prepend_scheme"`
	Split            *bool       `json:"split"`
	Start            int         `json:"start"`
	Stop             int         `json:"stop"`

	Single        []frameItem                      `json:"single"`
	SpecialTokens map[string]struct{ IDs []int32 } `json:"special_tokens"`
}

// on reads an option that is true unless the file says otherwise.
func on(option *bool) bool { return option == nil || *option }

// flatten lists the steps of a stage, which may be absent, one step or nested sequences.
func (s *step) flatten() []*step {
	if s == nil {
		return nil
	}
	if s.Type != "Sequence" {
		return []*step{s}
	}
	var steps []*step
	for _, list := range [][]*step{s.Normalizers, s.PreTokenizers, s.Processors, s.Decoders} {
		for _, child := range list {
			steps = append(steps, child.flatten()...)
		}
	}
	return steps
}

func unsupported(what, name string) error {
	return fmt.Errorf("%s %q is not supported", what, name)
}

// Load reads the tokenizer.json in a model folder. Where there is none, the error matches fs.ErrNotExist.
func Load(dir string) (*Tokenizer, error) {
	path := filepath.Join(dir, fileName)
	text, err := textfile.Read(path, maxFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w; save_pretrained in transformers writes it from other tokenizer files", path, fs.ErrNotExist)
	}
	if err != nil {
		return nil, err
	}
	extras, err := readExtraTokens(dir)
	if err != nil {
		return nil, err
	}
	t, err := parse(text, extras)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

func parse(text []byte, extras []addedToken) (*Tokenizer, error) {
	if bytes.HasPrefix(text, []byte("version https://git-lfs")) {
		return nil, errors.New("this is a Git LFS pointer, not the tokenizer; run `git lfs pull` in its folder")
	}
	var f file
	err := textfile.UnmarshalJSON(text, &f)
	// Another kind of model has fields of other types, and its name is the better message.
	if f.Model.Type != "" && f.Model.Type != "BPE" {
		return nil, unsupported("tokenizer model", f.Model.Type)
	}
	if err != nil {
		return nil, fmt.Errorf("the file is damaged: %w", err)
	}
	if f.Version != "" && f.Version != "1.0" {
		return nil, unsupported("version", f.Version)
	}
	f.addExtraTokens(extras)
	return build(&f)
}

func build(f *file) (t *Tokenizer, err error) {
	t = &Tokenizer{}
	if t.model, err = newBPE(f.Model); err != nil {
		return nil, err
	}
	if t.normalize, err = newNormalizer(f.Normalizer.flatten()); err != nil {
		return nil, err
	}
	if t.preTokenize, err = newPreTokenizer(f.PreTokenizer.flatten()); err != nil {
		return nil, err
	}
	if t.decoder, err = newDecoder(f.Decoder); err != nil {
		return nil, err
	}
	if err = t.indexTokens(f.AddedTokens); err != nil {
		return nil, err
	}
	if t.frame, err = newFrame(f.PostProcessor.flatten(), t.Size()); err != nil {
		return nil, err
	}
	return t, nil
}

func (t *Tokenizer) indexTokens(added []addedToken) error {
	for token, id := range t.model.vocab {
		if err := t.setToken(id, token); err != nil {
			return err
		}
	}
	t.added, t.special = map[string]int32{}, map[int32]bool{}
	t.rawTokens, t.normalizedTokens = &addedTokens{}, &addedTokens{}
	for _, token := range added {
		spelling, set := token.Content, t.rawTokens
		if token.Normalized {
			spelling, set = t.normalize(spelling), t.normalizedTokens
		}
		if err := t.setToken(token.ID, spelling); err != nil {
			return err
		}
		set.add(spelling, token)
		t.added[token.Content], t.special[token.ID] = token.ID, token.Special
	}
	return nil
}

func (t *Tokenizer) setToken(id int32, token string) error {
	if id < 0 || id > maxID {
		return fmt.Errorf("token %q has id %d, outside 0 to %d", token, id, maxID)
	}
	if missing := int(id) + 1 - len(t.tokens); missing > 0 {
		t.tokens = append(t.tokens, make([]string, missing)...)
	}
	t.tokens[id] = token
	return nil
}
