package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
	validator "github.com/santhosh-tekuri/jsonschema/v6"
	"golang.org/x/tools/txtar"

	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/schema"
	"github.com/kerf/kerf/internal/spec"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestSchemasAreCurrent(t *testing.T) {
	t.Chdir("..")
	for kind, want := range must(derive()) {
		if !bytes.Equal(must(schema.Read(kind)), want) {
			t.Errorf("%s.schema.json is stale; run `go generate ./internal/schema`", kind)
		}
	}
}

// compile also checks the schema against that of its draft.
func compile(kind string) *validator.Schema {
	c := validator.NewCompiler()
	if err := c.AddResource(kind, must(validator.UnmarshalJSON(bytes.NewReader(must(schema.Read(kind)))))); err != nil {
		panic(err)
	}
	return must(c.Compile(kind))
}

var schemas = map[string]*validator.Schema{"spec": compile("spec"), "plan": compile("plan")}

type mapping = map[string]any

func decode(text string) (doc mapping, err error) {
	// A key may replace one that a merge brought.
	if err = yaml.UnmarshalWithOptions([]byte(text), &doc, yaml.AllowDuplicateMapKey()); err == nil {
		err = json.Unmarshal(must(json.Marshal(doc)), &doc)
	}
	return doc, err
}

// read is the verdict of Kerf's own reader.
func read(t *testing.T, kind string, doc mapping) (err error) {
	text := must(json.Marshal(doc))
	if kind == "spec" {
		_, err = spec.Parse("s", text)
		return err
	}
	path := filepath.Join(t.TempDir(), "plan.yaml")
	if err := os.WriteFile(path, text, 0o600); err != nil {
		t.Fatal(err)
	}
	_, err = kvplan.Load(path)
	return err
}

var codeBlock = regexp.MustCompile("(?s)```yaml\n(.*?)```")

// documents returns the YAML of the repository: files, examples in docs, and the golden cases that compile.
func documents() map[string]string {
	all, root := map[string]string{}, os.DirFS("../../..")
	err := fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		switch extension := filepath.Ext(path); {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && (entry.Name()[0] == '.' || path == "golden/testdata/errors"):
			return fs.SkipDir
		case extension == ".yaml":
			all[path] = string(must(fs.ReadFile(root, path)))
		case extension == ".md":
			for i, block := range codeBlock.FindAllSubmatch(must(fs.ReadFile(root, path)), -1) {
				all[fmt.Sprintf("%s, example %d", path, i+1)] = string(block[1])
			}
		case extension == ".txtar":
			for _, file := range txtar.Parse(must(fs.ReadFile(root, path))).Files {
				if filepath.Ext(file.Name) == ".yaml" {
					all[path+"/"+file.Name] = string(file.Data)
				}
			}
		}
		return nil
	})
	return must(all, err)
}

func TestEverySpecAndPlanInTheRepositoryPasses(t *testing.T) {
	counts := map[string]int{}
	for name, text := range documents() {
		doc, err := decode(text)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
		for kind, s := range schemas {
			isOurs := func(key string) bool { return key != "version" && s.Properties[key] != nil }
			if isTuning := doc["device"] != nil; isTuning || !slices.ContainsFunc(slices.Collect(maps.Keys(doc)), isOurs) {
				continue
			}
			if doc["version"] == nil && strings.Contains(name, "example") {
				doc["version"] = 1
			}
			if counts[kind]++; s.Validate(doc) != nil {
				t.Errorf("%s: %v", name, s.Validate(doc))
			}
		}
	}
	if t.Log(counts); counts["spec"] < 15 || counts["plan"] < 1 {
		t.Errorf("found only %v", counts)
	}
}

func TestTypicalMistakesFail(t *testing.T) {
	for kind, mistakes := range map[string][]string{
		"spec": {
			"version: 2", "atention: []", "attention: {head_dim: 64}", "attention: [{head_dim: 64, keys: f16, values: f16}]",
			"attention: [{head_dim: 64, group: 1, keys: VQ4, values: f16}]", "decoder: [{weights: w8a8-int4}]",
			"attention: [{head_dim: 64, group: 1, keys: f16, values: f16, page: {align: 48}}]",
			"formats: {Mine: {code: f16}}", "formats: {a: {code: affine}}", "formats: {a: {code: affine, bits: 3.5}}",
			"formats: {a: {code: affine, bits: 4, scale: none}}", "formats: {a: {code: codebook, bits: 5}}",
			"formats: {a: {code: f16, rank: 16}}", "formats: {a: {code: f16, basis: page}}", "formats: {a: {code: f16, seed: 3}}",
			"formats: {a: {code: f16, outliers: {channels: 16, code: table, bits: 6}}}",
			"tensor_train: [{in: [4], out: [4]}]", "tensor_train: [{in: [4, 0], out: [4, 4]}]",
		},
		"plan": {
			"attention: []", "key_maps: maybe", "tiers: [{tokens: 1}, {tokens: 1}, {tokens: 1}, {}]", "overrides: [{layers: 0}]",
			"overrides: [{layers: 1..3, keys: f16}]", "overrides: [{heads: [], keys: f16}]", "overrides: [{layers: [-1], keys: f16}]",
			"select: {by: random}", "select: {tokens: 512, by: centres}", "evict: {every: 128}",
		},
	} {
		for _, text := range mistakes {
			doc := must(decode("version: 1\n" + text))
			if schemas[kind].Validate(doc) == nil || read(t, kind, doc) == nil {
				t.Errorf("%s: the schema says %v, and the reader %v", text, schemas[kind].Validate(doc), read(t, kind, doc))
			}
		}
	}
}

func TestNoDenseLayersMayBeAnEmptyList(t *testing.T) {
	doc := must(decode("version: 1\nselect: {tokens: 512, dense_layers: []}"))
	if bySchema, byReader := schemas["plan"].Validate(doc), read(t, "plan", doc); bySchema != nil || byReader != nil {
		t.Errorf("the schema says %v, and the reader %v", bySchema, byReader)
	}
}

// samples has each mapping of a file, such that any one value in it can be replaced.
var samples = map[string]string{
	"spec": `
version: 1
formats: {a: {code: affine, bits: 4, transform: hadamard, basis: calibrated, rank: 496, outliers: {channels: 16, code: f16}}}
attention: [{head_dim: 64, group: 1, keys: f16, values: f16, page: {}}]
decoder: [{weights: bf16}]
tensor_train: [{in: [2, 2], out: [2, 2], ranks: [1]}]`,
	"plan": `
version: 1
tiers: [{tokens: 16}, {}]
overrides: [{keys: f16}]
select: {tokens: 512}
evict: {tokens: 512}`,
}

// joint is the values that are right alone, and wrong beside another in the samples.
var joint = []string{"rank=16", "channels=496", "basis=page", "transform=none", "code=bf16"}

// walk visits each mapping of a sample with its schema, and fails if the sample lacks one.
func walk(t *testing.T, s *validator.Schema, value any, visit func(*validator.Schema, mapping)) {
	items, _ := s.Items.(*validator.Schema)
	entries, _ := s.AdditionalProperties.(*validator.Schema)
	switch list, _ := value.([]any); {
	case value == nil && (s.Properties != nil || entries != nil || items != nil):
		t.Errorf("the samples lack %s", s.Location)
	case items != nil:
		walk(t, items, list[0], visit)
	case entries != nil:
		walk(t, entries, value.(mapping)["a"], visit)
	case s.Properties != nil:
		visit(s, value.(mapping))
		for key, property := range s.Properties {
			walk(t, property, value.(mapping)[key], visit)
		}
	}
}

// edges returns values on both sides of each limit.
func edges(s *validator.Schema) (values []any) {
	if s.Enum != nil {
		return append(slices.Clone(s.Enum.Values), "other")
	}
	if s.Maximum == nil {
		return nil
	}
	step := 1.0
	if s.MultipleOf != nil {
		step, _ = s.MultipleOf.Float64()
	}
	least, _ := cmp.Or(s.Minimum, s.ExclusiveMinimum).Float64()
	most, _ := s.Maximum.Float64()
	return []any{least - step, least / 2, least, least + 0.5, most, most + step}
}

func TestTheReaderAndTheSchemaAgree(t *testing.T) {
	for kind, sample := range samples {
		doc := must(decode(sample))
		try := func(m mapping, key string, value any) (bySchema, byReader error) {
			old := maps.Clone(m)
			defer func() { clear(m); maps.Copy(m, old) }()
			m[key] = value
			return schemas[kind].Validate(doc), read(t, kind, doc)
		}
		walk(t, schemas[kind], doc, func(s *validator.Schema, m mapping) {
			_, err := try(m, "zzzzzzzz", 1)
			_, listed, _ := strings.Cut(strings.Split(fmt.Sprint(err), "\n")[0], "; use ")
			keys := strings.Split(strings.Replace(listed, " or ", ", ", 1), ", ")
			if want := slices.Sorted(maps.Keys(s.Properties)); !slices.Equal(slices.Sorted(slices.Values(keys)), want) {
				t.Errorf("the reader takes %v, and the schema %v", keys, want)
			}
			for key, property := range s.Properties {
				if property.Description == "" {
					t.Errorf("%s has no description; give its field a comment", property.Location)
				}
				if property.Types != nil && property.Types.String() == "[integer]" && edges(property) == nil && property.Const == nil {
					t.Errorf("%s has no limits; give its field a jsonschema tag", property.Location)
				}
				values := edges(property)
				if items, ok := property.Items.(*validator.Schema); ok {
					for _, edge := range edges(items) {
						list := slices.Clone(m[key].([]any))
						list[0], values = edge, append(values, list)
					}
				}
				for _, value := range values {
					bySchema, byReader := try(m, key, value)
					if (bySchema == nil) != (byReader == nil) && !slices.Contains(joint, fmt.Sprint(key, "=", value)) {
						t.Errorf("with %s: %v, the schema says %v, and the reader %v", key, value, bySchema, byReader)
					}
				}
			}
		})
	}
}
