package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const noticesHeading = `kerf and kerfc contain the software below, unchanged, under these terms.
The source of each module is at its path, and "go mod download PATH@VERSION" fetches it.
`

var (
	// legalName matches the files and folders that hold terms.
	legalName  = regexp.MustCompile(`(?i)^(third_party_|un)?(licen[cs]e|copying|copyright|notice|patents|attrib$)`)
	sourceName = regexp.MustCompile(`\.(go|s|sh)$`)
)

// linkedPackage is part of what go list prints. The standard library has no module.
type linkedPackage struct {
	Dir, Root string
	Module    *struct {
		Path, Version, Dir string
		Main               bool
	}
}

// component is a module or Go itself, with the folders of its linked packages and all above them.
type component struct {
	root    string
	folders map[string]bool
}

// notices returns the terms of all that is linked into the commands.
func notices(target string) ([]byte, error) {
	components, err := linked(target)
	if err != nil {
		return nil, err
	}
	text := []byte(noticesHeading)
	for _, title := range slices.Sorted(maps.Keys(components)) {
		terms, err := components[title].terms(title)
		if err != nil {
			return nil, err
		}
		text = append(text, terms...)
	}
	return text, nil
}

func linked(target string) (map[string]component, error) {
	listing, err := goFor(target, append([]string{"list", "-deps", "-json=Dir,Root,Module"}, commands...)...)
	if err != nil {
		return nil, err
	}
	components := map[string]component{}
	for decoder := json.NewDecoder(bytes.NewReader(listing)); decoder.More(); {
		var p linkedPackage
		if err := decoder.Decode(&p); err != nil {
			return nil, err
		}
		title, root := "The Go runtime and standard library", p.Root
		if p.Module != nil {
			if p.Module.Main {
				continue
			}
			title, root = p.Module.Path+"@"+p.Module.Version, p.Module.Dir
		}
		if _, found := components[title]; !found {
			components[title] = component{root, map[string]bool{root: true}}
		}
		for dir := p.Dir; len(dir) > len(root); dir = filepath.Dir(dir) {
			components[title].folders[dir] = true
		}
	}
	return components, nil
}

func (c component) terms(title string) (text []byte, err error) {
	for _, dir := range slices.Sorted(maps.Keys(c.folders)) {
		paths, err := legalFiles(dir, false)
		if err != nil {
			return nil, err
		}
		for _, path := range paths {
			terms, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			name := filepath.ToSlash(path[len(c.root)+1:])
			text = fmt.Appendf(text, "\n%s\n%s: %s\n\n%s", strings.Repeat("=", 80), title, name, terms)
		}
	}
	if text == nil {
		return nil, fmt.Errorf("%s has no licence file in %s, so it cannot be shipped", title, c.root)
	}
	return text, nil
}

// legalFiles lists a folder's files of terms. In a folder of licences, all are.
func legalFiles(dir string, all bool) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch {
		case !all && !legalName.MatchString(entry.Name()) || sourceName.MatchString(entry.Name()):
		case entry.IsDir():
			inner, err := legalFiles(path, true)
			if err != nil {
				return nil, err
			}
			paths = append(paths, inner...)
		default:
			paths = append(paths, path)
		}
	}
	return paths, err
}
