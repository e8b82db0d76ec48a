package main

import "testing"

func TestGolden(t *testing.T)    { source.Golden(t, "kernels") }
func TestReference(t *testing.T) { source.Reference(t) }
