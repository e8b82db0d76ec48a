// Package cmdline holds what kerf and kerfc share: the version, examples in help, and shell completion.
package cmdline

import "runtime/debug"

// release is set by `make release`, through the linker.
var release string

// Version is the release's, or else what Go records of a clone: its tag, or a
// pseudo-version that ends in the commit.
func Version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "(devel)"
}
