package toolcall

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
)

func text(content string) Piece         { return Piece{Content: content} }
func call(name, arguments string) Piece { return Piece{Call: &Call{name, arguments}} }

// parse feeds the parts in turn, and joins neighbouring content.
func parse(t *testing.T, p *Parser, parts ...string) (joined []Piece) {
	t.Helper()
	var pieces []Piece
	for _, part := range parts {
		pieces = append(pieces, p.Next(part)...)
	}
	for _, piece := range append(pieces, p.Flush()...) {
		if (piece.Call == nil) == (piece.Content == "") || !utf8.ValidString(piece.Content) {
			t.Fatalf("%q: piece %+v", parts, piece)
		}
		if last := len(joined) - 1; last >= 0 && piece.Call == nil && joined[last].Call == nil {
			joined[last].Content += piece.Content
		} else {
			joined = append(joined, piece)
		}
	}
	return joined
}

func check(t *testing.T, style Style, answer string, want ...Piece) {
	t.Helper()
	for _, parts := range [][]string{{answer}, strings.Split(answer, "")} {
		if diff := cmp.Diff(want, parse(t, NewParser(style, nil), parts...)); diff != "" {
			t.Errorf("%q in %d parts:\n%s", answer, len(parts), diff)
		}
	}
}

const (
	arguments = `{"z": [1.50, {"q": "</tool_call>}\";\\"}], "a": "锯"}`
	object    = `{"name": "f", "arguments": ` + arguments + `}`
	hermes    = hermesOpen + "\n" + object + "\n" + hermesClose
	llama     = `{"name": "f", "parameters": ` + arguments + `}`
)

var f = call("f", arguments)

func TestHermesCalls(t *testing.T) {
	check(t, Hermes, hermes, f)
	check(t, Hermes, "\n"+hermes+"\n"+hermes+"\n", f, f)
	check(t, Hermes, "So <\n\n"+hermes+"\nDone. ", text("So <"), f, text("\nDone. "))
	check(t, Hermes, "<tool"+hermes, text("<tool"), f)
	check(t, Hermes, hermesOpen+object, f)
	check(t, Hermes, hermesOpen+object+"\n</tool_c", f)
	check(t, Hermes, `<tool_call>{"name":"g"}</tool_call>`, call("g", "{}"))
	check(t, Hermes, `<tool_call>{"arguments":"{\"a\": 1}","name":"g"}</tool_call>`, call("g", `{"a": 1}`))
}

func TestLlamaCalls(t *testing.T) {
	check(t, Llama, " "+llama+"\n", f)
	check(t, Llama, pythonTag+llama+"; "+object+";"+pythonTag+llama+";", f, f, f)
	check(t, Llama, "Wait. "+pythonTag+llama+" Done", text("Wait."), f, text(" Done"))
	check(t, Llama, llama+`; {"name": "g", "param`, f, text(`; {"name": "g", "param`))
}

func TestWhatIsNoCallIsContent(t *testing.T) {
	for style, answers := range map[Style][]string{
		None: {hermes, llama},
		Hermes: {
			" \n", "a <tool_c", hermesOpen, hermesClose, object, hermesOpen + object[:len(object)-1],
			hermesOpen + object + " more" + hermesClose, `<tool_call>[1]</tool_call>`, `<tool_call>{"name": "f",}</tool_call>`,
			`<tool_call>{"name": 7}</tool_call>`, `<tool_call>{"Name": "f"}</tool_call>`, `<tool_call>{'name': 'f'}</tool_call>`,
			`<tool_call>{"name": "f", "arguments": [1]}</tool_call>`, `<tool_call>{"name": "f", "arguments": "{"}</tool_call>`,
			`<tool_call>{"name": "f", "args": {"a": 1}}</tool_call>`,
		},
		Llama: {`{"name": "Ada"}`, `{"a": 1}; ` + llama, "Write " + llama, ";" + llama, pythonTag + "print(1)", "{锯}", llama[:20]},
	} {
		for _, answer := range answers {
			check(t, style, answer, text(answer))
		}
	}
}

func TestABrokenCallSparesTheNext(t *testing.T) {
	for _, broken := range []string{
		hermesOpen, hermesOpen + object, `<tool_call>{"name": "g"</tool_call>`, "<tool_call>{\"name\": \"g}\n</tool_call>",
	} {
		check(t, Hermes, broken+hermes, text(broken), f)
	}
}

func TestContentIsNotKeptWaiting(t *testing.T) {
	p := NewParser(Hermes, nil)
	for _, step := range [][2]string{{"Hi", "Hi"}, {" a <to", " a"}, {"p>", " <top>"}, {"<tool_call> no", "<tool_call> no"}} {
		if diff := cmp.Diff([]Piece{text(step[1])}, p.Next(step[0])); diff != "" {
			t.Errorf("%q:\n%s", step[0], diff)
		}
	}
}

func TestCutsChangeNothing(t *testing.T) {
	noise := []string{"<", "</", "<tool_", "<|py", "{", "}", `"`, `\`, ";", " ", "\n", "é😀", "x"}
	for _, style := range []Style{Hermes, Llama} {
		cutAtRandom(t, style, append([]string{hermes, llama, object, hermesOpen, hermesClose, pythonTag}, noise...))
	}
	for style, whole := range examples {
		start, end, _ := strings.Cut(whole, "Paris")
		cutAtRandom(t, style, slices.Concat([]string{whole, whole, whole[:len(whole)/2], start, end}, style.Markers(), noise))
	}
}

func cutAtRandom(t *testing.T, style Style, fragments []string) {
	t.Helper()
	rng := rand.New(rand.NewPCG(1, 2))
	calls := 0
	for range 3000 {
		var parts []string
		answer := ""
		for range rng.IntN(8) {
			answer += fragments[rng.IntN(len(fragments))]
		}
		for rest := []rune(answer); len(rest) > 0; {
			n := min(len(rest), rng.IntN(12))
			parts, rest = append(parts, string(rest[:n])), rest[n:]
		}
		whole := parse(t, NewParser(style, nil), answer)
		if diff := cmp.Diff(whole, parse(t, NewParser(style, nil), parts...)); diff != "" {
			t.Fatalf("%s, %q:\n%s", style, parts, diff)
		}
		i := slices.IndexFunc(whole, func(p Piece) bool { return p.Call != nil })
		if i >= 0 && json.Valid([]byte(whole[i].Call.Arguments)) {
			calls++
		} else if answer != "" && !slices.Equal(whole, []Piece{text(answer)}) {
			t.Fatalf("%s: %q became %+v", style, answer, whole)
		}
	}
	if calls < 250 {
		t.Errorf("%s: only %d answers had calls", style, calls)
	}
}

// A parser that read its held text again for each part would not finish these.
func TestLongAnswers(t *testing.T) {
	const n = 1 << 18
	for _, c := range []struct {
		style           Style
		start, repeated string
	}{
		{Hermes, "", " "}, {Hermes, "", "<"}, {Hermes, hermesOpen, "{"}, {Hermes, hermesOpen + `{"`, "<"}, {Hermes, "", hermesOpen + "{"},
		{GLM, hermesOpen, " "}, {GLM, hermesOpen, "f"}, {GLM, "", hermesOpen}, {QwenXML, "<tool_call><function=f><parameter=a>", "</p"},
		{Gemma, "<|tool_call>call:f{", "["}, {Gemma, "<|tool_call>call:f{", `\",`}, {Gemma, "<|tool_call>call:f{", gemmaQuote},
	} {
		p := NewParser(c.style, nil)
		size := 0
		count := func(pieces []Piece) {
			for _, piece := range pieces {
				size += len(piece.Content)
			}
		}
		count(p.Next(c.start))
		for range n {
			count(p.Next(c.repeated))
		}
		if count(p.Flush()); size != len(c.start)+n*len(c.repeated) {
			t.Errorf("%q: %d bytes came back", c, size)
		}
	}
}

func TestDetect(t *testing.T) {
	for source, want := range map[string]Style{
		`{{ m.content }}`:                      None,
		`{{ '<tool_call>\n{"name": "' }}`:      Hermes,
		`<tool_call><function={{ c.name }}>`:   QwenXML,
		`ipython "parameters <function=f>`:     None,
		`<minimax:tool_call><invoke name="`:    MiniMax,
		`<|tool_call>call:f{a:<|"|>`:           Gemma,
		`<|tool_call>[{"name": `:               None,
		`<tool_call>{{ c.name }}<arg_key>`:     GLM,
		`ipython {{ '"parameters": ' }}`:       Llama,
		`<|python_tag|>{{ c | tojson }}`:       Llama,
		`[TOOLS]{{ tool["parameters"] }}[END]`: None,
	} {
		if got := Detect(source); got != want {
			t.Errorf("%s: got %q, want %q", source, got, want)
		}
	}
}
