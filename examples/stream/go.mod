module example.com/stream

go 1.26.0

require github.com/kerf/kerf v0.0.0

replace github.com/kerf/kerf v0.0.0 => ../..
