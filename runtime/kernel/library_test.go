package kernel

import (
	"encoding/json"
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"
)

func folder(t *testing.T, change func(*Manifest)) fs.FS {
	page := Page{Bytes: 2048, TileBytes: 2048}
	m := Manifest{
		Version: ManifestVersion,
		Formats: []Format{{Name: "mine", Coding: Coding{Code: Affine, Bits: 4, Dims: 1, Scale: PerGroup}}},
		Kernels: []Kernel{{Name: "k", Threads: 32}},
		Attention: []Attention{{
			HeadDim: 32, Group: 1, Keys: "mine", Values: "mine", PageTokens: 16, Align: 32, Exact: page, Cold: page,
			Append: "k", Encode: "k", Restore: "k", Decode: "k", Prefill: "k", Merge: "k",
			Sparse: Sparse{Summarise: "k", Bound: "k", Shortlist: "k", SummaryLanes: 2},
		}},
	}
	change(&m)
	data, err := json.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return fstest.MapFS{ManifestFile: {Data: data}}
}

func TestOpenRefusesInconsistentManifests(t *testing.T) {
	if _, err := Open(folder(t, func(*Manifest) {})); err != nil {
		t.Fatal(err)
	}
	for name, change := range map[string]func(*Manifest){
		"later version":     func(m *Manifest) { m.Version++ },
		"odd alignment":     func(m *Manifest) { m.Attention[0].Align = 100 },
		"unaligned page":    func(m *Manifest) { m.Attention[0].Cold.Bytes += 16 },
		"overlapping pages": func(m *Manifest) { m.Attention[0].PageTokens = 32 },
		"unknown chip":      func(m *Manifest) { m.Kernels[0].Arch = "sm_100a" },
		"huge constant":     func(m *Manifest) { m.Kernels[0].Constants = map[string]int{"resident_blocks": 1 << 40} },
		"missing kernel":    func(m *Manifest) { m.Attention[0].Merge = "other" },
		"missing codebook":  func(m *Manifest) { m.Formats[0].Code = Codebook },
		"too few signs":     func(m *Manifest) { m.Formats[0].Signs = "+-" },
		"basis for values":  func(m *Manifest) { m.Formats[0].Basis, m.Formats[0].Rank = CalibratedBasis, 16 },
	} {
		if _, err := Open(folder(t, change)); err == nil || !strings.Contains(err.Error(), "kerfc build") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestOpenRefusesInconsistentTrains(t *testing.T) {
	open := func(change func(*Train)) error {
		_, err := Open(folder(t, func(m *Manifest) {
			m.Trains = []Train{{
				In: []int{2, 2}, Out: []int{2, 2}, Ranks: []int{1}, Order: []int{1, 0},
				Cores:   []PackedCore{{{InputMode, 2, 1}}, {{OutputMode, 2, 1}}},
				Tilings: []TrainTiling{{Kernel: m.Kernels[0].Name, Tiles: 1, Blocks: 1, Cycles: 1}},
			}}
			change(&m.Trains[0])
		}))
		return err
	}
	if err := open(func(*Train) {}); err != nil {
		t.Fatal(err)
	}
	for name, change := range map[string]func(*Train){
		"no ranks":       func(t *Train) { t.Ranks = nil },
		"fewer outputs":  func(t *Train) { t.Out = t.Out[:1] },
		"a core twice":   func(t *Train) { t.Order[0] = 0 },
		"a fifth axis":   func(t *Train) { t.Cores[0][0].Axis = Axes },
		"a huge core":    func(t *Train) { t.Cores[0][0].Count = 1 << 40 },
		"no tiles":       func(t *Train) { t.Tilings[0].Tiles = 0 },
		"missing kernel": func(t *Train) { t.Tilings[0].Kernel = "other" },
	} {
		if err := open(change); err == nil || !strings.Contains(err.Error(), "kerfc build") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestOpenRefusesTwoFormatsOfOneName(t *testing.T) {
	same, other := folder(t, func(*Manifest) {}), folder(t, func(m *Manifest) { m.Formats[0].Bits = 5 })
	if _, err := Open(same, same); err != nil {
		t.Error(err)
	}
	if _, err := Open(same, other); err == nil || !strings.Contains(err.Error(), `"mine" differently`) {
		t.Errorf("got %v", err)
	}
}

func TestOpenRefusesTwoFormatsWithOneKernelName(t *testing.T) {
	named := func(name string) fs.FS {
		return folder(t, func(m *Manifest) { m.Formats[0].Name, m.Attention[0].Keys, m.Attention[0].Values = name, name, name })
	}
	if _, err := Open(named("q2.5"), named("q2p5")); err == nil || !strings.Contains(err.Error(), "q2.5/q2.5 and q2p5/q2p5") {
		t.Errorf("got %v", err)
	}
}
