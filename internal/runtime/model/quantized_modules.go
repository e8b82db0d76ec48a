package model

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2"
)

// matchTime bounds the search of all modules in a config's lists.
const matchTime = 20 * time.Second

var errSlowPatterns = errors.New("has patterns that take too long to match; list the modules by name")

// moduleChoice picks the modules that are quantised.
type moduleChoice struct{ targets, ignored moduleList }

// moduleList is a config's list of modules.
type moduleList struct {
	all bool
	// With parts, one of names may also be the first or the last parts of a module's path.
	names    map[string]bool
	parts    bool
	patterns []*regexp2.Regexp
}

// listNames reads a list of compressed-tensors: paths, the class Linear, and patterns after "re:".
func listNames(field string, entries []string) (l moduleList, err error) {
	l = moduleList{all: slices.Contains(entries, "Linear"), names: map[string]bool{}}
	for _, entry := range entries {
		if pattern, is := strings.CutPrefix(entry, "re:"); !is {
			l.names[entry] = true
		} else if err := l.addPattern(field, entry, pattern, ""); err != nil {
			return l, err
		}
	}
	return l, nil
}

// listParts reads a list of transformers, in which any entry may be a pattern.
func listParts(field string, entries []string) (l moduleList, err error) {
	l = moduleList{names: map[string]bool{}, parts: true}
	for _, entry := range entries {
		if !strings.ContainsAny(entry, `\*+?[(|^$`) {
			l.names[entry] = true
		} else if err := l.addPattern(field, entry, entry, `(?:\.|\z)`); err != nil {
			return l, err
		}
	}
	return l, nil
}

func (l *moduleList) addPattern(field, entry, pattern, end string) error {
	regex, err := regexp2.Compile(`\A(?:`+pattern+`)`+end, regexp2.RE2)
	if err != nil {
		return fmt.Errorf("%s has %.80q, which is not a regular expression", field, entry)
	}
	regex.MatchTimeout, l.patterns = time.Second, append(l.patterns, regex)
	return nil
}

// has reports whether the list holds any of a module's paths.
func (l *moduleList) has(paths []string) (bool, error) {
	if l.all || slices.ContainsFunc(paths, l.named) {
		return true, nil
	}
	for _, regex := range l.patterns {
		for _, path := range paths {
			if matches, err := regex.MatchString(path); matches || err != nil {
				return matches, err
			}
		}
	}
	return false, nil
}

func (l *moduleList) named(path string) bool {
	for i := 0; l.parts && i < len(path); i++ {
		if path[i] == '.' && (l.names[path[:i]] || l.names[path[i+1:]]) {
			return true
		}
	}
	return l.names[path]
}

func (c *moduleChoice) quantises(paths []string) (bool, error) {
	target, first := c.targets.has(paths)
	ignored, second := c.ignored.has(paths)
	return target && !ignored, errors.Join(first, second)
}

// spellings returns the paths that a config may give a module.
func (n *naming) spellings(path string) []string {
	paths := []string{path}
	if n.prefix != plainPrefix {
		paths = append(paths, withPrefix(path, multimodalPrefix), withPrefix(path, olderMultimodalPrefix))
	}
	if alias := strings.Replace(path, n.aliases[0], n.aliases[1], 1); alias != path {
		paths = append(paths, alias)
	}
	return paths
}

// findFloats fills Quantization.Floats. Matrices that one kernel multiplies must be treated alike.
func (s *Shape) findFloats(chosen *moduleChoice) (err error) {
	floats, names, deadline := map[string]bool{}, s.naming(), time.Now().Add(matchTime)
	leaders := map[Place]string{}
	s.walk(&Weights{}, func(t slot, _ *Matrix) {
		if err != nil || t.role != projection {
			return
		}
		quantised, failure := chosen.quantises(names.spellings(modulePath(t.name)))
		if failure != nil || time.Now().After(deadline) {
			err = errSlowPatterns
			return
		}
		if !quantised {
			floats[t.name] = true
		}
		if leader, found := leaders[t.joinedAt()]; !found {
			leaders[t.joinedAt()] = t.name
		} else if floats[leader] == quantised {
			err = fmt.Errorf("quantises only one of %s and %s, which is not supported; Kerf runs q, k and v alike, gate and up alike, and all experts alike",
				modulePath(leader), modulePath(t.name))
		}
	})
	s.Quantization.Floats = floats
	return err
}

func modulePath(tensor string) string { return strings.TrimSuffix(tensor, ".weight") }

// joinedAt returns the first of the modules that are joined with a projection, or one place for all experts.
func (t *slot) joinedAt() Place {
	switch module := t.place.Module; {
	case t.stack != nil:
		return Place{Layer: -1}
	case module <= Value:
		return Place{t.place.Layer, Query}
	case module == Up:
		return Place{t.place.Layer, Gate}
	}
	return t.place
}
