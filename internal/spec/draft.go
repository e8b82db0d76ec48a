package spec

import (
	"fmt"
	"slices"
	"strings"
)

// Need is an attention entry that a model calls for. Its formats are named, and
// Window, SoftCap and ScoreScale are zero where the model has the usual ones.
type Need struct {
	HeadDim, Group      int
	Keys, Values        string
	PageTokens          int
	Window              int
	SoftCap, ScoreScale float32
}

// Draft returns the text of a spec with a decoder and an entry for each distinct need
// and train. It repeats the formats of s that the needs name and that are not built in.
func (s *Spec) Draft(needs []Need, trains ...Train) (string, error) {
	var entries, names []string
	for _, n := range needs {
		if err := n.check(); err != nil {
			return "", err
		}
		entries = appendOnce(entries, "  - "+n.text()+"\n")
		names = appendOnce(appendOnce(names, n.Keys), n.Values)
	}
	formats, err := s.draftFormats(names)
	if err != nil {
		return "", err
	}
	text := fmt.Sprintf("version: %d\n%sattention:\n%sdecoder:\n  - {weights: bf16}\n", Version, formats, strings.Join(entries, ""))
	text += draftTrains(trains)
	if _, err := Parse("the model's spec", []byte(text)); err != nil {
		return "", err
	}
	return text, nil
}

func (n Need) check() error {
	const remedy = "run it with `--device cpu --kv f16`"
	switch {
	case !validHeadDim(int64(n.HeadDim)):
		return fmt.Errorf("the model's head dim is %d, and kernels need %s; %s", n.HeadDim, headDims, remedy)
	case n.Group < 1 || n.Group > maxGroup:
		return fmt.Errorf("the model has %d query heads per KV head, and kernels serve 1 to %d; %s", n.Group, maxGroup, remedy)
	}
	return nil
}

func (s *Spec) draftFormats(names []string) (string, error) {
	builtIn, err := read()
	if err != nil {
		return "", err
	}
	var lines []string
	for _, name := range names {
		i := slices.IndexFunc(s.Formats, func(f Format) bool { return f.Name == name })
		if i < 0 {
			return "", fmt.Errorf("no format is named %q", name)
		}
		if !slices.Contains(builtIn.Formats, s.Formats[i]) {
			lines = append(lines, fmt.Sprintf("  %s: %s\n", yamlName(name), s.Formats[i].text()))
		}
	}
	if lines == nil {
		return "", nil
	}
	return "formats:\n" + strings.Join(lines, ""), nil
}

func draftTrains(trains []Train) string {
	list := func(numbers []int) string { return strings.ReplaceAll(fmt.Sprint(numbers), " ", ", ") }
	var lines []string
	for _, t := range trains {
		lines = appendOnce(lines, fmt.Sprintf("  - {in: %s, out: %s, ranks: %s}\n", list(t.In), list(t.Out), list(t.Ranks)))
	}
	if lines == nil {
		return ""
	}
	return "tensor_train:\n" + strings.Join(lines, "")
}

// yamlName quotes the one valid name that would read as no value.
func yamlName(name string) string {
	if name == "null" {
		return `"null"`
	}
	return name
}

// flow is the entries of a one-line mapping.
type flow []string

func (m *flow) addIf(wanted bool, key string, value any) {
	if wanted {
		*m = append(*m, fmt.Sprintf("%s: %v", key, value))
	}
}

func (m flow) String() string { return "{" + strings.Join(m, ", ") + "}" }

func (n Need) text() string {
	m := flow{fmt.Sprintf("head_dim: %d, group: %d, keys: %s, values: %s", n.HeadDim, n.Group, yamlName(n.Keys), yamlName(n.Values))}
	m.addIf(n.PageTokens != tileTokens, "page", fmt.Sprintf("{tokens: %d}", n.PageTokens))
	m.addIf(n.Window != 0, "window", n.Window)
	m.addIf(n.SoftCap != 0, "softcap", n.SoftCap)
	m.addIf(n.ScoreScale != 0, "scale", n.ScoreScale)
	return m.String()
}

func (f Format) text() string {
	var m flow
	m.addIf(f.Transform != "none", "transform", f.Transform)
	m.addIf(f.Seed != defaultSeed, "seed", f.Seed)
	m.addIf(f.Basis != "", "basis", f.Basis)
	m.addIf(f.Basis != "", "rank", f.Rank)
	m = append(m, f.entries()...)
	m.addIf(f.Outliers.Channels > 0, "outliers", append(flow{fmt.Sprint("channels: ", f.Outliers.Channels)}, f.Outliers.entries()...))
	return m.String()
}

func (c Coding) entries() flow {
	m := flow{fmt.Sprintf("code: %s, bits: %g", c.Code, c.Bits)}
	m.addIf(c.Dims != 1, "dims", c.Dims)
	return append(m, "scale: "+c.Scale)
}
