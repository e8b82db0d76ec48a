// Package schema holds the JSON Schemas of specs and plans, for editors.
package schema

import "embed"

//go:generate go run ./generate

//go:embed *.schema.json
var files embed.FS

// Read returns the schema of a kind of file: "spec" or "plan".
func Read(kind string) ([]byte, error) { return files.ReadFile(kind + ".schema.json") }
