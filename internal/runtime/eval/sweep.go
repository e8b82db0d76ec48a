package eval

import (
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/pages"
)

// Sweep is one cache under several budgets and rules of one method.
type Sweep struct {
	// Model runs them all. Plans differ from its own in their sparsity alone, and are good only for that and for sizes.
	Model *engine.Model
	Plans []*kvplan.Plan
}

// Budgets stand in for a plan's own. Zero is the whole context.
type Budgets struct {
	Select, Evict []int
	// Baselines adds the recent window and a random choice at each budget.
	Baselines bool
}

// Sweeps returns one for each method that has budgets, or else one for the file as it is. The model has the file's plan.
func (b Budgets) Sweeps(m *engine.Model, file *kvplan.File) ([]Sweep, error) {
	if len(b.Select)+len(b.Evict) == 0 {
		plans, err := b.plans(m, file)
		return []Sweep{{m, plans}}, err
	}
	var sweeps []Sweep
	for _, method := range []struct {
		budgets []int
		with    func(int) *kvplan.File
	}{{b.Select, file.Selecting}, {b.Evict, file.Evicting}} {
		if len(method.budgets) == 0 {
			continue
		}
		sweep, err := b.sweep(m, method.budgets, method.with)
		if err != nil {
			return nil, err
		}
		sweeps = append(sweeps, sweep)
	}
	return sweeps, nil
}

func (b Budgets) sweep(m *engine.Model, budgets []int, with func(int) *kvplan.File) (sweep Sweep, err error) {
	for _, tokens := range budgets {
		plans, err := b.plans(m, with(tokens))
		if err != nil {
			return sweep, err
		}
		sweep.Plans = append(sweep.Plans, plans...)
	}
	largest, layers := with(slices.Max(budgets)), m.Config.Shape.Attention()
	calibration, err := largest.Moments(layers)
	if err != nil {
		return sweep, err
	}
	plan, err := largest.Resolve(m.Library, layers, calibration)
	sweep.Model = m.With(plan)
	return sweep, err
}

// plans returns the file's own, and then its baselines.
func (b Budgets) plans(m *engine.Model, file *kvplan.File) ([]*kvplan.Plan, error) {
	layers := m.Config.Shape.Attention()
	own, err := file.Layout(m.Library, layers)
	if err != nil {
		return nil, err
	}
	plans := []*kvplan.Plan{own}
	for _, rule := range []pages.Rule{pages.Latest, pages.Random} {
		if b.Baselines && own.Sparsity.On() && rule != max(own.Sparsity.Select.Rule, own.Sparsity.Evict.Rule) {
			baseline, err := file.By(rule).Layout(m.Library, layers)
			if err != nil {
				return nil, err
			}
			plans = append(plans, baseline)
		}
	}
	return plans, nil
}

func dense(plan *kvplan.Plan) *kvplan.Plan {
	other := *plan
	other.Sparsity = pages.Sparsity{}
	return &other
}

// Method is what a plan does without, as results name it. It is empty for a dense plan.
type Method struct {
	// Name is select or evict.
	Name     string  `json:"method,omitempty"`
	Budget   int     `json:"budget,omitempty"`
	Fraction float64 `json:"fraction,omitempty"`
	By       string  `json:"by,omitempty"`
}

// MethodOf describes a plan's sparsity.
func MethodOf(plan *kvplan.Plan) Method {
	switch s := plan.Sparsity; {
	case s.Select.On():
		return Method{"select", s.Select.Tokens, s.Select.Fraction, kvplan.SelectRules[s.Select.Rule]}
	case s.Evict.On():
		return Method{"evict", s.Evict.Tokens, 0, kvplan.EvictRules[s.Evict.Rule]}
	}
	return Method{}
}

// Describe is for a table.
func (m Method) Describe() string {
	switch {
	case m.Name == "":
		return "all"
	case m.Budget == 0:
		return fmt.Sprintf("%s %g by %s", m.Name, m.Fraction, m.By)
	case m.Fraction > 0:
		return fmt.Sprintf("%s %d or %g by %s", m.Name, m.Budget, m.Fraction, m.By)
	}
	return fmt.Sprintf("%s %d by %s", m.Name, m.Budget, m.By)
}
