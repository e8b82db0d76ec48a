package yamlfile

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/rivo/uniseg"
)

var testSchema = Schema{Noun: "list", MaxScalar: 4096, MaxItems: 256, MaxKeys: 4096}

// report returns the parser's error, or else one at each value or key that is "here".
func report(text string) string {
	var problems Problems
	var visit func(*Node)
	visit = func(n *Node) {
		if n.Text == "here" {
			problems.Add(n.At, "cause", "remedy")
		}
		for _, item := range n.Items {
			visit(item)
		}
		for _, f := range n.Fields {
			visit(&Node{Text: f.Key, At: f.At})
			visit(f.Value)
		}
	}
	if root := testSchema.Parse("f", text, &problems); root != nil {
		visit(root)
	}
	return fmt.Sprint(problems.Err())
}

func TestAProblemShowsItsLine(t *testing.T) {
	long := strings.Repeat("x", 300)
	for text, want := range map[string]string{
		"a: 1\r\nb: here\r\n":    "f:2:4: cause; remedy\n  2 | b: here\n    |    ^",
		"a: 1\rb: here":          "f:2:4: cause; remedy\n  2 | b: here\n    |    ^",
		"{a:\t1,\tb: here}":      "f:1:11: cause; remedy\n  1 | {a:    1,    b: here}\n    |                 ^",
		"[日本, e\u0301, here]":    "f:1:10: cause; remedy\n  1 | [日本, e\u0301, here]\n    |           ^",
		"[\x1bc\u202e, here]":    "f:1:7: cause; remedy\n  1 | [\\x1bc\\u202e, here]\n    |               ^",
		"[" + long + ", here]":   "f:1:304: cause; remedy\n  1 | ..." + long[:93] + ", here]\n    | " + strings.Repeat(" ", 98) + "^",
		"[here, " + long + "]":   "f:1:2: cause; remedy\n  1 | [here, " + long[:93] + "...\n    |  ^",
		"a:\n\tb: 1":             "f:2:1: this line is indented with a tab; YAML takes only spaces there\n  2 |     b: 1\n    | ^",
		"a: 1\nb:2\nc: 3":        "f:2:1: no space follows the colon; write `key: value`\n  2 | b:2\n    | ^",
		"{a: 1 b: 2}":            "f:1:5: the value \"1 b: 2\" runs into the next key; put a comma between them\n  1 | {a: 1 b: 2}\n    |     ^",
		"a\x00:\x00 \x001\x00\n": "f:1:1: the list has zero bytes in it, as UTF-16 has; save it as UTF-8",
	} {
		if got := report(text); got != want {
			t.Errorf("%q gives\n%s\nwant\n%s", text, got, want)
		}
	}
}

func TestAWindowsPathInDoubleQuotesIsExplained(t *testing.T) {
	for _, path := range []string{`C:\Users\me\cal.safetensors`, `C:\temp\new`, `D:\data\x`, `..\a`, `C:\users`} {
		if got := report(`a: "` + path + `"`); !strings.Contains(got, "a backslash starts an escape") {
			t.Errorf("%s gives %s", path, got)
		}
		for _, written := range []string{path, "'" + path + "'", strconv.Quote(path)} {
			if root := testSchema.Parse("f", "a: "+written, &Problems{}); root == nil || root.Fields[0].Value.Text != path {
				t.Errorf("%s gives %s", written, report("a: "+written))
			}
		}
	}
	if root := testSchema.Parse("f", `a: "\u00e9\x41\U0001f642\"\/"`, &Problems{}); root == nil || root.Fields[0].Value.Text != `éA🙂"/` {
		t.Errorf("escapes that are meant give %+v", root)
	}
}

func TestADottedKeyIsShownNested(t *testing.T) {
	var problems Problems
	problems.Object(testSchema.Parse("f", "page.tokens: 32", &problems), "an entry", "keys", "page")
	if got := fmt.Sprint(problems.Err()); !strings.Contains(got, "write page: {tokens: …}") {
		t.Errorf("got %s", got)
	}
}

func TestTheCaretIsUnderTheValue(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	for range 500 {
		gap := func() string { return pick("", " ", "   ", "\t", "\u00a0") }
		var items []string
		for range random.IntN(30) {
			items = append(items, gap()+pick("a", "12", "日本語", `"q\\"`, "'it''s'", "two words", "🙂", "&n x", "[1, 2]", "{k: v}")+gap())
		}
		at := random.IntN(len(items) + 1)
		items = append(items[:at:at], append([]string{gap() + pick("here", "{here: 1}", "{k: "+gap()+"here}") + gap()}, items[at:]...)...)
		text := pick("", "# é\n", "b: 1 \r\n\r\n") + "a: [" + strings.Join(items, ",") + "]" + gap() + pick("", " # note")

		lines := strings.Split(report(text), "\n")
		before, _, found := strings.Cut(lines[min(1, len(lines)-1)], "here")
		if len(lines) != 3 || !found || uniseg.StringWidth(before) != len(lines[2])-1 || uniseg.StringWidth(lines[1]) > 112 {
			t.Fatalf("%q gives\n%s", text, strings.Join(lines, "\n"))
		}
	}
}

func TestProblemsAreCapped(t *testing.T) {
	got := report(strings.Repeat("- here\n", 60))
	if strings.Count(got, "^") != maxReported || !strings.HasSuffix(got, "\nand 10 more") {
		t.Error(got)
	}
}

func TestNearest(t *testing.T) {
	for word, want := range map[string]string{"kyes": "keys", "KEYS": "keys", "Head-Dim": "head_dim", "headDim": "head_dim", "ni": "in", "ｋｅｙｓ": "keys", "日本語": "", "syek": "", "tokens": ""} {
		if got, _ := Nearest(word, []string{"keys", "head_dim", "in"}); got != want {
			t.Errorf("%s is taken for %q, want %q", word, got, want)
		}
	}
}
