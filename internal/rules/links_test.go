package rules_test

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	fencedCode = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	inlineCode = regexp.MustCompile("`[^`\n]*`")
	heading    = regexp.MustCompile(`(?m)^#+ +(.+)$`)
	link       = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	// notInAnchor is what GitHub drops from a heading.
	notInAnchor = regexp.MustCompile(`[^\pL\pN_ -]`)
)

func prose(files fs.FS, page string) (string, error) {
	text, err := fs.ReadFile(files, page)
	return fencedCode.ReplaceAllString(string(text), ""), err
}

func hasAnchor(text, anchor string) bool {
	return slices.ContainsFunc(heading.FindAllStringSubmatch(text, -1), func(match []string) bool {
		return strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-") == anchor
	})
}

func leadsSomewhere(files fs.FS, page, target string) bool {
	file, anchor, _ := strings.Cut(target, "#")
	if file != "" {
		page = path.Join(path.Dir(page), file)
	}
	if anchor == "" {
		_, err := fs.Stat(files, page)
		return err == nil
	}
	text, err := prose(files, page)
	return err == nil && hasAnchor(text, anchor)
}

// brokenLinks follows the relative links of the pages at the top and in docs.
func brokenLinks(t *testing.T, files fs.FS) (broken []string) {
	t.Helper()
	top, _ := fs.Glob(files, "*.md")
	docs, _ := fs.Glob(files, "docs/*.md")
	if top == nil || docs == nil {
		t.Fatal("no pages were found")
	}
	for _, page := range append(top, docs...) {
		text, err := prose(files, page)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range link.FindAllStringSubmatch(inlineCode.ReplaceAllString(text, ""), -1) {
			if target := match[1]; !strings.Contains(target, ":") && !leadsSomewhere(files, page, target) {
				broken = append(broken, fmt.Sprint(page, " links to ", target))
			}
		}
	}
	return broken
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, broken := range brokenLinks(t, os.DirFS(root)) {
		t.Error(broken)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	files := fstest.MapFS{
		"README.md": {Data: []byte("[a](docs/a.md#kerfc-build-spec--o-dir) [b](docs/b.md) [c](docs/a.md#comment) [d](https://example.com) `f[0](x)`")},
		"docs/a.md": {Data: []byte("## `kerfc build SPEC… -o DIR`\n```\n# comment\nf[0](x)\n```\n[up](../README.md) [own](#gone)\n")},
	}
	want := []string{"README.md links to docs/b.md", "README.md links to docs/a.md#comment", "docs/a.md links to #gone"}
	if got := brokenLinks(t, files); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
