package kvplan

import "testing"

func TestSelectionIsRefusedWhereItCannotWork(t *testing.T) {
	for _, c := range []struct {
		want    string
		asked   Select
		windows []int
	}{
		{"none would select", Select{Tokens: 1024}, []int{9, 9, 9, 9}},
		{"none would select", Select{Tokens: 1024, DenseLayers: Only(2, 3)}, []int{9, 9}},
		{"no layer 4", Select{Tokens: 1024, DenseLayers: Only(4)}, nil},
		{"use up; use at least 80", Select{Tokens: 64}, nil},
	} {
		layers := testLayers()
		for i, window := range c.windows {
			layers[i].Window = window
		}
		_, err := (&File{Select: &c.asked}).Layout(testLibrary(), layers)
		refused(t, err, c.want)
	}
}

func TestABudgetMustCoverTheYoungerTiers(t *testing.T) {
	for _, method := range []string{"select", "evict"} {
		_, err := read(savePlan(t, "version: 1\ntiers: [{tokens: 1024}, {keys: int4}]\n"+method+": {tokens: 1024}"), testLayers())
		refused(t, err, "the tiers before the last use up; use at least 1104")
	}
}

func TestEveryLayerSelectsIfNoneIsListedAsDense(t *testing.T) {
	for layer, heads := range readPlan(t, savePlan(t, "version: 1\nselect: {tokens: 1024, dense_layers: []}")).Heads {
		if !heads[0].Selects {
			t.Errorf("layer %d reads every page", layer)
		}
	}
}
