package spec_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/kerf/kerf/internal/spec"
)

// The wording of each error is pinned in golden/.

const sample = `# A comment.
version: 1
formats:
  mine3.5: {transform: hadamard, seed: 7, code: codebook, bits: 3.5, dims: 2} # another
attention:
  - &base {head_dim: 96, group: 4, keys: bf16, values: mine3.5}
  - <<: *base
    group: 8
    window: 1024
    softcap: 50
    scale: 0.25
    page: {tokens: 32, align: 128}
  - {<<: [{page: {align: pow2}, group: 2}, *base]}
  - *base
decoder:
  - weights: bf16
`

func parse(t *testing.T, text string) *spec.Spec {
	t.Helper()
	s, err := spec.Parse("s.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestDefaultsAnchorsAndMerges(t *testing.T) {
	bf16 := spec.Format{Name: "bf16", Transform: "none", Seed: 1, Coding: spec.Coding{Code: "bf16", Bits: 16, Dims: 1, Scale: "none"}}
	mine := spec.Format{Name: "mine3.5", Transform: "hadamard", Seed: 7, Coding: spec.Coding{Code: "codebook", Bits: 3.5, Dims: 2, Scale: "token"}}
	want := []spec.Attention{
		{HeadDim: 96, Group: 4, Keys: bf16, Values: mine, PageTokens: 16, Align: 32},
		{HeadDim: 96, Group: 8, Keys: bf16, Values: mine, PageTokens: 32, Align: 128, Window: 1024, SoftCap: 50, ScoreScale: 0.25},
		{HeadDim: 96, Group: 2, Keys: bf16, Values: mine, PageTokens: 16, Align: 32, AlignPow2: true},
	}
	s := parse(t, sample)
	if diff := cmp.Diff(want, s.Attention); diff != "" {
		t.Error(diff)
	}
	if last := s.Formats[len(s.Formats)-1]; last != mine {
		t.Errorf("the last format is %+v", last)
	}
}

func TestSavedFormsReadAlike(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"bom":             "\ufeff" + sample,
		"utf-16":          utf16,
		"crlf":            strings.ReplaceAll(sample, "\n", "\r\n"),
		"cr":              strings.ReplaceAll(sample, "\n", "\r"),
		"blank lines":     strings.ReplaceAll(sample, "\n", "  \n\n"),
		"tabs at ends":    strings.ReplaceAll(sample, "\n", "\t\n\t\n"),
		"no-break spaces": strings.ReplaceAll(sample, " ", "\u00a0"),
		"empty first":     "---\n---\n" + sample,
		"no newline":      strings.TrimSpace(sample),
		"markers":         "%YAML 1.2\n---\n" + sample + "...\n",
		"empty second":    "---\n" + sample + "---\n",
		"quotes":          strings.NewReplacer("96", `"96"`, "bf16", `'bf16'`, "group", `"group"`).Replace(sample),
		"numbers":         strings.NewReplacer("96", "96.0", "32", "032", "128", "0x80").Replace(sample),
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(parse(t, sample), parse(t, text)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestLineEndingsKeepPositions(t *testing.T) {
	text := strings.NewReplacer("\n", "\r\n", "group: 8", "group: 0").Replace(sample)
	if _, err := spec.Parse("s.yaml", []byte(text)); err == nil || !strings.HasPrefix(err.Error(), "s.yaml:8:12: group") {
		t.Errorf("got %v", err)
	}
}

func TestLoadMergesFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	user := "version: 1\nattention: [{head_dim: 32, group: 1, keys: mine3.5, values: f16}]\n"
	for name, text := range map[string]string{"sample.yaml": sample, "user.yaml": user} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s, err := spec.Load("user.yaml", "sample.yaml", "sample.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if len(s.Attention) != 4 || len(s.Decoders) != 1 || len(s.Formats) != builtInFormats+1 || s.Attention[0].Keys.Seed != 7 {
		t.Errorf("got %+v", s)
	}
}

func TestAliasesDoNotMultiply(t *testing.T) {
	text := "version: 1\nattention:\n  - &a0 {head_dim: 32, group: 1, keys: f16, values: f16}\n"
	for i := range 200 {
		text += fmt.Sprintf("  - &a%d {<<: [*a%d, *a%[2]d, *a%[2]d]}\n", i+1, i)
	}
	if s := parse(t, text); len(s.Attention) != 1 {
		t.Errorf("got %d entries, want 1", len(s.Attention))
	}
}

func TestLimits(t *testing.T) {
	var keys strings.Builder
	for i := range 257 {
		fmt.Fprintf(&keys, "k%d: 1\n", i)
	}
	for _, c := range []struct{ text, want string }{
		{strings.Repeat("#", spec.MaxBytes+1), "limit of 64 KiB"},
		{strings.Repeat("[", spec.MaxBytes), "more than 16 deep"},
		{strings.Repeat("- ", spec.MaxBytes/2), "more than 16 deep"},
		{strings.Repeat("k", 1000) + ": 1", "longer than 128 bytes"},
		{strings.Repeat("- 1\n", 257), "more than 256 entries"},
		{strings.Repeat("a:\n", 4097), "more than 4096 keys"},
		{keys.String(), "more than 256 entries"},
		{"a: &a {}\n<<: [" + strings.Repeat("*a, ", 17) + "]", "more than 16 mappings"},
		{"version: 1\nattention:\n" + strings.Repeat("- {}\n", 20), "\nand 30 more"},
		{"version: \xff", "not valid UTF-8"},
	} {
		if _, err := spec.Parse("s.yaml", []byte(c.text)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.20q: got %.200v, want %q", c.text, err, c.want)
		}
	}
}

func TestDamagedSpecsGetPositionedErrors(t *testing.T) {
	form := regexp.MustCompile(`^(s\.yaml:[1-9]\d*:[1-9]\d*: .+; .+|  [1-9]\d* \| .+| +\| +\^)$`)
	pieces := append(strings.Split("{}[]:,-?&*!|>'\"%#\t\n \\", ""), "<<", "---\n", "- ", ": ", "? ", "&x ", "*base", "!!str ", "null", "é")
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		text := strings.Split(sample, "")
		for range 1 + random.IntN(3) {
			at := random.IntN(len(text))
			text = slices.Replace(text, at, min(len(text), at+random.IntN(12)), pieces[random.IntN(len(pieces))])
		}
		damaged := strings.Join(text, "")
		if _, err := spec.Parse("s.yaml", []byte(damaged)); err != nil {
			for line := range strings.SplitSeq(err.Error(), "\n") {
				if !form.MatchString(line) {
					t.Fatalf("%q gives the line %q", damaged, line)
				}
			}
		}
	}
}
