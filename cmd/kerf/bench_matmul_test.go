package main

import "testing"

func TestBenchMatmulRefusesBeforeItNeedsAGPU(t *testing.T) {
	for want, args := range map[string][]string{
		"--rows has 0":                {"--rows", "1,0"},
		"--rows has 99999":            {"--rows", "99999"},
		"--rows is empty":             {"--rows", ""},
		`"1k" is not a whole number`:  {"--rows", "1k"},
		"--repeats is 0":              {"--repeats", "0"},
		`no format is named "int5"`:   {"--weights", "int5"},
		"it must be llama-3.1-8b or ": {"--shape", "big"},
	} {
		expectFailure(t, kerf(t, "", append([]string{"bench", "matmul"}, args...)...), want)
	}
}
