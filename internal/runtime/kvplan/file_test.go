package kvplan

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/runtime/safetensors"
	"github.com/kerf/kerf/runtime/kernel"
)

func testLibrary() *kernel.Library {
	affine := func(bits float64) kernel.Coding {
		return kernel.Coding{Code: kernel.Affine, Bits: bits, Dims: 1, Scale: kernel.PerGroup}
	}
	f16 := kernel.Coding{Code: kernel.F16, Bits: 16, Dims: 1, Scale: kernel.NoScale}
	return &kernel.Library{Manifest: kernel.Manifest{Formats: []kernel.Format{
		{Name: "f16", Coding: f16}, {Name: "bf16", Coding: kernel.Coding{Code: kernel.BF16, Bits: 16, Dims: 1}},
		{Name: "int8", Coding: affine(8)}, {Name: "int4", Coding: affine(4)}, {Name: "q2.5", Coding: affine(2)},
		{Name: "pca16", Coding: affine(8), Basis: kernel.CalibratedBasis, Rank: 16},
		{Name: "pca32", Coding: affine(8), Basis: kernel.CalibratedBasis, Rank: 32},
		{Name: "page16", Coding: f16, Basis: kernel.PageBasis, Rank: 16},
	}}}
}

// testLayers has two shapes: three layers of two KV heads, and one of a single wider head.
func testLayers() []model.Attention {
	layers := slices.Repeat([]model.Attention{{Heads: 4, KVHeads: 2, HeadDim: 32}}, 3)
	return append(layers, model.Attention{Heads: 4, KVHeads: 1, HeadDim: 48})
}

func testCalibration(layers []model.Attention, mean float32) Calibration {
	c := make(Calibration, len(layers))
	for i, layer := range layers {
		for head := range layer.KVHeads {
			d := layer.HeadDim
			m := Moments{Mean: make([]float32, d), Keys: make([]float32, d*d), Queries: make([]float32, d*d)}
			for k := range d {
				m.Mean[k], m.Keys[k*d+k], m.Queries[k*d+k] = mean+float32(10*i+head), float32(1+k), 1
			}
			c[i] = append(c[i], m)
		}
	}
	return c
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func savePlan(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "plan.yaml")
	succeed(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func read(path string, layers []model.Attention) (*Plan, error) {
	f, err := Load(path)
	if err != nil {
		return nil, err
	}
	c, err := f.Moments(layers)
	if err != nil {
		return nil, err
	}
	return f.Resolve(testLibrary(), layers, c)
}

func readPlan(t *testing.T, path string) *Plan {
	t.Helper()
	plan, err := read(path, testLayers())
	succeed(t, err)
	return plan
}

// spelled has a line for each head: its tiers, and a star if it has a map.
func spelled(plan *Plan) (lines []string) {
	for _, head := range slices.Concat(plan.Heads...) {
		line := strings.Trim(fmt.Sprint(head.Tiers), "[]")
		if head.Map != nil {
			line += "*"
		}
		lines = append(lines, line)
	}
	return lines
}

const tieredPlan = `version: 1
keys: int4
values: q2.5
sink: 0
recent: 033
page_tokens: 32
tiers:
  - {name: warm, tokens: 1000, keys: int8, values: int8}
  - name: cold
overrides:
  - {layers: [0, 2-3], tier: cold, keys: int8}
  - layers: 0, 1
    heads: 1
    values: f16
  - {layers: 3, tier: warm, keys: f16}
`

func TestOverridesApplyInOrderHoweverTheFileIsSaved(t *testing.T) {
	want := []string{"int8 int8/q2.5", "int8/f16 int8/f16", "int8 int4/q2.5", "int8/f16 int4/f16", "int8 int8/q2.5", "int8 int8/q2.5", "f16/int8 int8/q2.5"}
	for _, text := range []string{tieredPlan, "\ufeff# note\r\n\r\n---\r\n" + strings.ReplaceAll(tieredPlan, "\n", " \r\n")} {
		plan := readPlan(t, savePlan(t, text))
		if diff := cmp.Diff(want, spelled(plan)); diff != "" {
			t.Error(diff)
		}
		if want := (pages.Geometry{PageTokens: 32, Tiers: 2, RecentPages: 2, TierPages: [2]int{32}}); plan.Geometry != want {
			t.Errorf("got %+v, want %+v", plan.Geometry, want)
		}
	}
}

func TestAPlanThatCompressesNothingIsTheExactCache(t *testing.T) {
	plan := readPlan(t, savePlan(t, "version: 1\nkeys: int4\nsink: 64\ntiers: [{tokens: 64}, {}]\noverrides: [{keys: bf16}]"))
	if plan.Geometry != (pages.Geometry{PageTokens: 16}) || spelled(plan)[0] != "bf16/f16" {
		t.Errorf("got %+v and %v", plan.Geometry, spelled(plan))
	}
}

func TestMistakesAreFoundAtTheirPlace(t *testing.T) {
	for text, want := range map[string]string{
		"key: int4":               `2:1: unknown key "key" in a plan; did you mean "keys"?`,
		"keys: vq9":               `2:7: no format is named "vq9"; give one of f16, bf16,`,
		"keys:":                   "2:1: keys cannot be empty",
		"keys: int4\nkeys: int8":  `3:1: key "keys" is already on line 2`,
		"keys: [int4":             "2:7: invalid YAML",
		"---\nkeys: int4":         "3:1: a second document",
		"sink: -1":                "2:7: sink cannot be -1",
		"recent: 1,024":           `2:9: recent cannot be "1,024"`,
		"page_tokens: 24":         "2:14: page_tokens cannot be 24",
		"key_maps: maybe":         "2:11: key_maps",
		"tiers: [{}, {}]":         `2:9: a tier before the last needs "tokens"`,
		"tiers: [{tokens: 9}]":    "2:18: the last tier holds all older tokens",
		"tiers: [{}, {}, {}, {}]": "2:21: a plan has at most 3 tiers",
		"tiers: [{name: a, tokens: 1}, {name: a}]":          `2:38: an earlier tier is named "a"`,
		"tiers: [{tokens: 1, keys: bf16}, {keys: int4}]":    "2:27: formats bf16 and int4 cannot be tiers of one head",
		"tiers: [{tokens: 1, keys: pca16}, {keys: int4}]":   "2:27: format pca16 is calibrated, which only the last",
		"tiers: [{tokens: 1, keys: int4}, {keys: int8}]":    "2:41: keys take more bytes in tier 2 (int8) than in tier 1 (int4)",
		"tiers: [{tokens: 1, values: int8}, {}]":            "1:1: values take more bytes in tier 2 (f16) than in tier 1 (int8)",
		"keys: pca16":                                       "2:7: format pca16 needs calibration; run `kerf calibrate`",
		"values: page16":                                    "2:9: format page16 has a basis or outliers, which only keys",
		"keys: page16\npage_tokens: 16":                     "2:7: format page16 stores a basis of rank 16 in each page",
		"overrides: [{layers: 0, keys: pca32}]":             "2:31: format pca32 has rank 32",
		"overrides: [{layers: 1}]":                          "2:13: this override changes nothing",
		"overrides: [{layers: 2-4, keys: int4}]":            "2:22: the model has no layer 4",
		"overrides: [{layers: 3-1, keys: int4}]":            `2:22: layers cannot be "3-1"`,
		"overrides: [{layers: [], keys: int4}]":             "2:22: layers cannot be an empty list",
		"overrides: [{layers: -1, keys: int4}]":             "2:22: layers cannot be -1",
		"overrides: [{heads: 1, keys: int4}]":               "2:21: layer 3 has no KV head 1",
		"overrides: [{tier: hot, keys: int4}]":              `2:20: no tier is named "hot"`,
		"calibration: gone.safetensors":                     "2:14: there is no calibration file",
		"calibration: plan.yaml":                            `2:14: calibration cannot be "plan.yaml"; name the .safetensors`,
		"formats: {}\nattention: []":                        "1:1: `attention` and `formats` belong in a spec",
		"#" + strings.Repeat("x", MaxBytes):                 " the file is larger than the limit of 256 KiB",
		"keys: " + strings.Repeat("[", 9999):                "2:23: values nest more than 16 deep",
		"overrides:\n" + strings.Repeat("- {a: 1}\n", 9000): "4098:1: the file has more than 8192 keys",
	} {
		_, err := read(savePlan(t, "version: 1\n"+text), testLayers())
		refused(t, err, "plan.yaml:"+want)
		if err != nil && strings.Count(err.Error(), "\n") > 2 {
			t.Errorf("one mistake gave several messages: %v", err)
		}
	}
	for text, want := range map[string]string{"": "is empty", "version: 2\nnew: 1": "reads version 1", "keys: int4": `needs "version"`, "- a": "not a list"} {
		_, err := Load(savePlan(t, text))
		refused(t, err, want)
	}
}

func TestDamagedPlansNeverPanic(t *testing.T) {
	random, accepted := rand.New(rand.NewPCG(3, 0)), 0
	for range 1000 {
		text := []byte(tieredPlan)
		const marks = "[]{}:-,&*!#|>?'\" \n\t019"
		for range 1 + random.IntN(3) {
			text[random.IntN(len(text))] = marks[random.IntN(len(marks))]
		}
		f, err := parse("plan.yaml", text, nil)
		if err == nil {
			_, err = f.Resolve(testLibrary(), testLayers(), nil)
		}
		if err == nil {
			accepted++
		} else if !strings.HasPrefix(err.Error(), "plan.yaml:") {
			t.Fatalf("%q gave %v", text, err)
		}
	}
	if accepted == 0 || accepted > 500 {
		t.Errorf("%d damaged plans were accepted", accepted)
	}
}

func TestPageTokensFollowTheKernels(t *testing.T) {
	lib, layers := testLibrary(), testLayers()[:3]
	for _, a := range []struct {
		format string
		tokens int
	}{{"int4", 48}, {"int4", 32}, {"int8", 32}} {
		lib.Attention = append(lib.Attention, kernel.Attention{HeadDim: 32, Keys: a.format, Values: "f16", PageTokens: a.tokens})
	}
	for want, f := range map[int]File{
		48:  {Keys: "int4"},
		32:  {Keys: "int4", Overrides: []Override{{Layers: Only(1), Keys: "int8"}}},
		16:  {Keys: "int4", Values: "int4"},
		64:  {Keys: "int4", Overrides: []Override{{Layers: Only(1), Keys: "page16"}}},
		128: {Keys: "int4", PageTokens: 128},
	} {
		plan, err := f.Resolve(lib, layers, nil)
		succeed(t, err)
		if plan.Geometry.PageTokens != want {
			t.Errorf("%+v has pages of %d tokens, want %d", f, plan.Geometry.PageTokens, want)
		}
	}
}

func TestAWrittenPlanReadsBackWithItsMaps(t *testing.T) {
	f := &File{
		Comment: "two\nkeys: lines", Keys: "int4", Values: "q2.5", Sink: new(0), PageTokens: 32,
		Tiers: []Tier{{Tokens: 64, Keys: "f16"}, {Name: "null"}},
		Overrides: []Override{
			{Layers: Only(2, 0, 1), Heads: Only(1), Keys: "f16"}, {Layers: Only(3), Tier: "null", Keys: "pca32"},
		},
	}
	c := testCalibration(testLayers(), 1)
	for keyMaps, stars := range map[*bool]int{nil: 4, new(false): 1} {
		f.KeyMaps = keyMaps
		want, err := f.Resolve(testLibrary(), testLayers(), c)
		succeed(t, err)
		dir := t.TempDir()
		succeed(t, f.Write(filepath.Join(dir, "a: #b.yaml"), testCalibration(testLayers(), 2)))
		link := filepath.Join(t.TempDir(), "link.yaml")
		succeed(t, os.Symlink(filepath.Join(dir, "a: #b.yaml"), link))
		succeed(t, f.Write(link, c))
		got := readPlan(t, link)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
		if lines := spelled(got); strings.Count(fmt.Sprint(lines), "*") != stars || got.Heads[3][0].Map.Mean[0] != 31 {
			t.Errorf("got %v, want %d maps", lines, stars)
		}
	}
}

func TestAFailedWriteLeavesThePlanWithItsMoments(t *testing.T) {
	path := savePlan(t, "")
	good, bad := &File{Keys: "int4"}, &File{Keys: "int8", PageTokens: 5}
	succeed(t, good.Write(path, testCalibration(testLayers(), 1)))
	want := readPlan(t, path)
	refused(t, bad.Write(path, testCalibration(testLayers(), 1)), "page_tokens")
	refused(t, bad.Write(path, testCalibration(testLayers(), 2)), "page_tokens")
	refused(t, good.Write(path, testCalibration(testLayers(), float32(math.NaN()))), "layer 0, KV head 0")
	if files, _ := os.ReadDir(filepath.Dir(path)); len(files) != 2 || !cmp.Equal(want, readPlan(t, path)) {
		t.Errorf("the plan changed, or files were left: %v", files)
	}
	backup := filepath.Join(filepath.Dir(path), "old.yaml")
	succeed(t, os.Link(path, backup))
	succeed(t, good.Write(path, testCalibration(testLayers(), 2)))
	if readPlan(t, path).Heads[0][0].Map.Mean[0] != 2 || !cmp.Equal(want, readPlan(t, backup)) {
		t.Error("a plan and its older copy do not each have their own moments")
	}
}

func TestCalibrationMustFitTheModel(t *testing.T) {
	path := filepath.Join(t.TempDir(), "moments.safetensors")
	for want, tensor := range map[string]map[string]safetensors.Tensor{
		"has version 2":                 {versionTensor: floatTensor([]int{1}, []float32{2})},
		"not a calibration file":        {versionTensor: floatTensor([]int{0}, nil)},
		"is F32 [1 32], and the model":  {"layers.1.mean": floatTensor([]int{1, 32}, make([]float32, 32))},
		"layers.3.mean holds a number ": {"layers.3.mean": floatTensor([]int{1, 48}, slices.Repeat([]float32{float32(math.Inf(1))}, 48))},
	} {
		tensors, err := testCalibration(testLayers(), 0).tensors()
		succeed(t, err)
		for name := range tensor {
			tensors[name] = tensor[name]
		}
		succeed(t, safetensors.Write(path, tensors))
		_, err = ReadCalibration(path, testLayers())
		refused(t, err, want)
	}
	succeed(t, os.Truncate(path, 5000))
	_, err := ReadCalibration(path, testLayers())
	refused(t, err, "is damaged")

	plan := savePlan(t, "")
	succeed(t, (&File{}).Write(plan, testCalibration(testLayers(), 0)))
	_, err = read(plan, testLayers()[:3])
	refused(t, err, "the calibration has 4 layers, and the model 3")
	_, err = (&File{}).Resolve(testLibrary(), testLayers(), testCalibration(testLayers()[1:], 0))
	refused(t, err, "other layers or KV heads")
}

func TestFlagsAddToAPlanButDoNotContradictIt(t *testing.T) {
	bare, calibrated := savePlan(t, tieredPlan), savePlan(t, "")
	succeed(t, (&File{}).Write(calibrated, testCalibration(testLayers(), 7)))
	for _, kv := range []string{"pca16/int4", bare} {
		f, err := Flags{KV: kv, Calibration: calibrated, PageTokens: 32}.File(testLibrary())
		succeed(t, err)
		c, err := f.Moments(testLayers())
		succeed(t, err)
		if c[0][1].Mean[0] != 8 || f.PageTokens != 32 {
			t.Errorf("--kv %s gave %+v", kv, f)
		}
	}
	for want, flags := range map[string]Flags{
		`no format is named "vq9"`:             {KV: "int4/vq9"},
		"there is no plan file int4/gone.yaml": {KV: "int4/gone.yaml"},
		"--page-tokens is 20":                  {KV: "int4", PageTokens: 20},
		":6:14: page_tokens is 32, and":        {KV: bare, PageTokens: 16},
		"a calibration of its own":             {KV: calibrated, Calibration: "other"},
		"names no calibration":                 {KV: "int4", Calibration: bare},
	} {
		_, err := flags.File(testLibrary())
		refused(t, err, want)
	}
}

func TestFlagsTellFilesApartByWhatTheyAre(t *testing.T) {
	t.Chdir(t.TempDir())
	succeed(t, os.Mkdir("mine", 0o700))
	succeed(t, (&File{}).Write("int4", testCalibration(testLayers(), 7)))
	for _, kv := range []string{"mine", "int4/mine"} {
		_, err := Flags{KV: kv}.File(testLibrary())
		refused(t, err, `no format is named "mine"`)
	}
	moments, _ := filepath.Glob("*.safetensors")
	for _, calibration := range []string{"int4", moments[0]} {
		f, err := Flags{KV: "int8", Calibration: calibration}.File(testLibrary())
		succeed(t, err)
		if f.Calibration != moments[0] {
			t.Errorf("--calibration %s gave %s", calibration, f.Calibration)
		}
	}
}

func TestBooleansMayHaveCapitals(t *testing.T) {
	for word, want := range map[string]bool{"False": false, "TRUE": true} {
		f, err := Load(savePlan(t, "version: 1\nkey_maps: "+word))
		succeed(t, err)
		if *f.KeyMaps != want {
			t.Errorf("%s was read as %v", word, *f.KeyMaps)
		}
	}
}
