package kvplan

import (
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestEvictionIsRefusedWhereItCannotWork(t *testing.T) {
	for want, c := range map[string]struct {
		file    File
		windows []int
	}{
		"format page16 has a table or a basis": {File{Keys: "page16", Evict: &Evict{Tokens: 1024}}, nil},
		"every layer has a sliding window":     {File{Evict: &Evict{Tokens: 1024}}, []int{9, 9, 9, 9}},
		"window of 500; use at least 528":      {File{Evict: &Evict{Tokens: 512}}, []int{500}},
		"use up; use at least 80":              {File{Evict: &Evict{Tokens: 64}}, nil},
		"needs a calibration":                  {File{Evict: &Evict{Tokens: 1024}}, nil},
	} {
		layers := testLayers()
		for i, window := range c.windows {
			layers[i].Window = window
		}
		_, err := c.file.Resolve(testLibrary(), layers, testCalibration(layers, 0))
		refused(t, err, want)
	}
}

func TestCentresReadBackAndOnlyScoresNeedThem(t *testing.T) {
	layers, path := testLayers(), filepath.Join(t.TempDir(), "plan.yaml")
	file, c := File{Evict: &Evict{Tokens: 256, By: "random"}}, testCalibration(layers, 0)
	succeed(t, file.Write(path, c))
	if readPlan(t, path).Scores() {
		t.Error("a calibration without centres gave outlooks")
	}
	for layer, heads := range seededCentres(layers) {
		for i, m := range heads {
			c[layer][i].Centres, c[layer][i].Lengths = m.Centres, m.Lengths
		}
	}
	succeed(t, file.Write(path, c))
	file.SeededCentres = true
	want, err := file.Resolve(testLibrary(), layers, nil)
	succeed(t, err)
	if diff := cmp.Diff(want, readPlan(t, path)); diff != "" || !want.Scores() {
		t.Errorf("the outlooks are missing, or differ: %s", diff)
	}
	layers[3].Heads *= 2
	_, err = read(path, layers)
	refused(t, err, "tensor layers.3.centres is F32 [4 48]")
}
