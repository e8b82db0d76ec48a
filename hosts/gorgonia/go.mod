module github.com/kerf/kerf/hosts/gorgonia

go 1.26.0

require (
	github.com/kerf/kerf v0.0.0
	gorgonia.org/cu v0.9.6
)

require (
	github.com/dustin/go-humanize v1.1.0 // indirect
	github.com/ebitengine/purego v0.11.3 // indirect
	github.com/google/uuid v1.1.1 // indirect
	github.com/pkg/errors v0.9.1 // indirect
)

replace github.com/kerf/kerf => ../..
