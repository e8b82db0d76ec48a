// Package spec embeds the specs that ship with Kerf.
package spec

import _ "embed"

// Formats is formats.yaml, which defines the built-in formats.
//
//go:embed formats.yaml
var Formats string

// Kernels is kernels.yaml, which lists the kernels that are embedded in kerf.
//
//go:embed kernels.yaml
var Kernels string

// Tuning is tuning.yaml, which holds the shapes that kernels take unless a build is given others.
//
//go:embed tuning.yaml
var Tuning string
