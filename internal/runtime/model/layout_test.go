package model

import (
	"fmt"
	"maps"
	"math"
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/runtime/safetensors"
	"github.com/kerf/kerf/internal/vec"
)

const twoTrains = `"ranks": [2, 8], "trains": {
	"model.layers.0.self_attn.k_proj": {"in": [64, 1], "out": [1, 64], "replaces": false},
	"model.layers.1.mlp.up_proj": {"in": [4, 4, 4], "out": [4, 4, 6], "replaces": true}}`

func withKerf(fields string) string { return `"kerf": {"version": 1, ` + fields + `}` }

func TestLayoutGivesTheTrains(t *testing.T) {
	plain, shape := mustRead(t, `"kerf": null`, "").Shape, mustRead(t, withKerf(`"weights": "int8", `+twoTrains), "").Shape
	want := *plain
	want.Stored, want.Ranks, want.Trains = "int8", []int{2, 8}, [][Modules]*TrainShape{
		{Key: {In: []int{64, 1}, Out: []int{1, 64}}}, {Up: {In: []int{4, 4, 4}, Out: []int{4, 4, 6}, Replaces: true}},
	}
	if diff := cmp.Diff(&want, shape); diff != "" {
		t.Error(diff)
	}
	if got, want := shape.Parameters()-plain.Parameters(), int64(2*64*8+16*8+8*16*8+8*24-96*64); got != want {
		t.Errorf("the trains add %d parameters, want %d", got, want)
	}
	if core := shape.Outline().Layers[1].Trains[Up].Cores[1]; core.Rows != 8 || core.Cols != 16*8 {
		t.Errorf("the middle core is %d×%d", core.Rows, core.Cols)
	}
}

func TestLayoutRefusals(t *testing.T) {
	train := func(ranks, entry string) string {
		return withKerf(fmt.Sprintf(`"ranks": %s, "trains": {"model.layers.1.mlp.up_proj": %s}`, ranks, entry))
	}
	modes := func(in, out string) string { return fmt.Sprintf(`{"in": %s, "out": %s, "replaces": true}`, in, out) }
	two, three := modes("[8, 8]", "[8, 12]"), modes("[4, 4, 4]", "[4, 4, 6]")
	for fields, want := range map[string]string{
		`"kerf": {"version": 2, "ranks": {}, "new": 1}`: "kerf.version is 2",
		`"kerf": {}`:                  `"version": 1`,
		`"kerf": [1]`:                 "kerf must be an object",
		withKerf(`"rank": 4`):         `kerf has an unknown field "rank"`,
		withKerf(`"weights": "int3"`): `kerf.weights is "int3"`,
		withKerf(`"ranks": [4]`):      "lists no train",
		withKerf(`"ranks": [4], "trains": {"model.layers.2.mlp.up_proj": {}}`): `has "model.layers.2.mlp.up_proj"`,
		train("[]", two):     "at least one rank",
		train("4", two):      "kerf.ranks must be a list",
		train("[0]", two):    "rank 0 is out of range",
		train("[4, 4]", two): "must rise",
		train("[257]", two):  "2 cores takes 1 to 256",
		train("[65]", three): "3 cores takes 1 to 64",
		train("[4]", "null"): `up_proj"] must be an object`,
		train("[4]", `{"in": [8, 8], "out": [8, 12]}`):             "replaces is missing",
		train("[4]", `{"modes": 2}`):                               `unknown field "modes"`,
		train("[4]", modes("[64]", "[96]")):                        "2 to 4 cores",
		train("[4]", modes("[8, 8]", "[4, 4, 6]")):                 "2 modes in and 3 out",
		train("[4]", modes("[2, 2, 2, 2, 4]", "[2, 2, 2, 2, 6]")):  "2 to 4 cores",
		train("[4]", modes("[-8, -8]", "[8, 12]")):                 ".in is [-8 -8]",
		train("[4]", modes("[8, 8]", "[8, 0]")):                    ".out is [8 0]",
		train("[4]", modes("[64, 288230376151711745]", "[8, 12]")): "multiply to the 64 inputs",
	} {
		_, err := read(t, fields, "")
		expectError(t, err, want)
	}
}

func TestSavedModelsLoad(t *testing.T) {
	for _, format := range []string{"", "int4", "int8"} {
		shape := mustRead(t, withKerf(twoTrains), "").Shape
		shape.Stored = format
		want := Random(shape, 1)
		for i := range want.Layers {
			for _, m := range want.Layers[i].Matrices() {
				if format != "" && m.Data != nil {
					m.DType = vec.StoredType(StoredBits(format))
					m.Data = m.Data[:vec.MatrixBytes(m.Rows, m.Cols, m.DType)]
				}
			}
		}
		dir := t.TempDir()
		if err := Save(dir, tinyFolder(t, "", ""), shape, want); err != nil {
			t.Fatal(err)
		}
		if config, err := ReadConfig(dir); err != nil || !reflect.DeepEqual(config.Shape, shape) {
			t.Fatalf("%q: the config reads as %+v, %v", format, config, err)
		}
		var err error
		if want.checkpoint, err = safetensors.Open(dir); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = want.checkpoint.Close() })
		if got, err := Load(shape, want.checkpoint); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: other weights are loaded: %v", format, err)
		}
	}
}

func TestLoadRefusesTrainsThatDiffer(t *testing.T) {
	shape := mustRead(t, withKerf(twoTrains), "").Shape
	const up = "model.layers.1.mlp.up_proj"
	for want, edit := range map[string]func(tensors){
		up + ".cores.2 is missing":                          func(all tensors) { delete(all, up+".cores.2") },
		"[4 4 4 4], and the config implies [8 4 4 8]":       func(all tensors) { all[up+".cores.1"] = zeros(safetensors.F32, 4, 4, 4, 4, 4) },
		up + `.cores.3", for which the config has no place`: func(all tensors) { all[up+".cores.3"] = all[up+".cores.2"] },
		up + `.weight", for which the config has no place`:  func(all tensors) { all[up+".weight"] = zeros(safetensors.F32, 4, 96, 64) },
	} {
		_, err := Load(shape, save(t, shape, func(all tensors) {
			clear(all)
			maps.Copy(all, tensorsOf(shape, Random(shape, 1)))
			edit(all)
		}))
		expectError(t, err, want)
	}
	coded := mustRead(t, withKerf(`"weights": "int4"`), "").Shape
	_, err := Load(coded, save(t, coded, func(tensors) {}))
	expectError(t, err, "q_proj.weight is F16, and the config implies one of [U8]")
}

func TestRandomTrainsKeepActivationsNearUnitSize(t *testing.T) {
	w := Random(mustRead(t, withKerf(twoTrains), "").Shape, 1)
	for train, want := range map[*Train]float64{w.Layers[0].Trains[Key]: correctionSize, w.Layers[1].Trains[Up]: 1} {
		gain := 1.0
		for k, core := range train.Cores {
			_, deviation := moments(core)
			gain *= deviation * math.Sqrt(float64(core.Rows*train.In[k]))
		}
		if math.Abs(gain/want-1) > 0.2 {
			t.Errorf("%v has a gain of %v, want %v", train.TrainShape, gain, want)
		}
	}
	if plain := Random(mustRead(t, "", "").Shape, 1); !reflect.DeepEqual(plain.Layers[0].Key, w.Layers[0].Key) || w.Layers[1].Up.Data != nil {
		t.Error("a correction changes its matrix, or a replaced matrix has data")
	}
}
