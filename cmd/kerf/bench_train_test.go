package main

import "testing"

func TestBenchTrainRefusesBeforeItNeedsAGPU(t *testing.T) {
	for want, args := range map[string][]string{
		"--rows has 0":                     {"--rows", "1,0"},
		"--ranks needs ranks of 1 or more": {"--ranks", "4,0"},
		"--in has 2 modes and --out has 3": {"--in", "64,64"},
		"a plain pair of matrices":         {"--in", "64,1", "--out", "1,64"},
		"ranks: [17]}; run `kerfc spec`":   {"--ranks", "17"},
	} {
		expectFailure(t, kerf(t, "", append([]string{"bench", "train"}, args...)...), want)
	}
}
