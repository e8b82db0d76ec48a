package templates

import _ "embed" // for the prelude

// HeaderPrelude starts the C header of a kernel folder.
//
//go:embed launch.h
var HeaderPrelude string
