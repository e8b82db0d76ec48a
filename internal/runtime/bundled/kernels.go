// Package bundled holds the kernels of `make release SPEC=FILE`. That build lays
// their kernel folder over this one, and its bindings take this file's place.
package bundled

import "io/fs"

// Files is nil in any other build.
var Files fs.FS
