package hub

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
)

const namePart = `\w(?:[\w.-]{0,94}\w)?`

var (
	namePattern   = regexp.MustCompile(`^(` + namePart + `/` + namePart + `)(?:@(.*))?$`)
	commitPattern = regexp.MustCompile(`^[0-9a-f]{40}$`)
)

// modelName is a repository (org/name) and a branch, tag or commit of it.
type modelName struct {
	repo, revision string
}

// parseName reads a model argument that is known not to be a folder.
func parseName(model string) (modelName, error) {
	match := namePattern.FindStringSubmatch(model)
	// The cache spells the slash as "--", so the hub forbids that in names.
	if match == nil || strings.Contains(match[1], "--") || strings.Contains(match[1], "..") {
		return modelName{}, fmt.Errorf("%q is neither a folder that exists nor a Hugging Face name (org/name)", model)
	}
	if !strings.Contains(model, "@") {
		return modelName{match[1], "main"}, nil
	}
	if _, err := filepath.Localize(match[2]); err != nil || match[2] == "." {
		return modelName{}, fmt.Errorf("%s: %q is not a branch, tag or commit", match[1], match[2])
	}
	return modelName{match[1], match[2]}, nil
}
