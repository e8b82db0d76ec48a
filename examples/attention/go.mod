module example.com/attention

go 1.26.0

require github.com/kerf/kerf v0.0.0

replace github.com/kerf/kerf v0.0.0 => ../..

tool github.com/kerf/kerf/cmd/kerfc
