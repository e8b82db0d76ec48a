// Package cmdlinetest checks a command's examples.
package cmdlinetest

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/kerf/kerf/internal/cmdline"
)

var (
	// invocation is the words from a program's name up to a redirection, a pipe or a bracket.
	invocation = regexp.MustCompile(`\bkerfc? (?:"[^"]*"|[^<>|)"])*`)
	word       = regexp.MustCompile(`"[^"]*"|\S+`)
)

// Examples fails unless every command has examples, and each parses as that command or one under it.
func Examples(t *testing.T, examples cmdline.Examples, newParser func() *kong.Kong) {
	t.Helper()
	commands := paths(newParser().Model.Node)
	for _, command := range commands {
		if len(examples[command]) == 0 {
			t.Errorf("%s has no example; add one to examples.go", command)
		}
	}
	for command, lines := range examples {
		if !slices.Contains(commands, command) {
			t.Errorf("%s has examples, and is no command", command)
		}
		for _, line := range lines {
			words := word.FindAllString(invocation.FindString(line), -1)
			for i := range words {
				words[i] = strings.Trim(words[i], `"`)
			}
			ctx, err := newParser().Parse(words[min(1, len(words)):])
			if err != nil {
				t.Errorf("%s: %v", line, err)
			} else if got := cmdline.Selected(ctx).FullPath(); words[0] != ctx.Model.Name || !strings.HasPrefix(got, command) {
				t.Errorf("%s is no example of %s", line, command)
			}
		}
	}
}

func paths(node *kong.Node) []string {
	all := []string{node.FullPath()}
	for _, child := range node.Children {
		all = append(all, paths(child)...)
	}
	return all
}
