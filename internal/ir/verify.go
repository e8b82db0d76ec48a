package ir

import (
	"fmt"
	"slices"
)

// Verify checks that every value is defined once, before its uses and in their
// scope, and that every op gets the types of its row.
func Verify(k *Kernel) error {
	if k.Threads <= 0 || k.Threads > 1024 || k.Threads%WarpLanes != 0 {
		return fmt.Errorf("%s: %d threads are not 1 to 32 whole warps", k.Name, k.Threads)
	}
	v := verifier{kernel: k, defined: make([]bool, k.Values), visible: make([]*Value, k.Values)}
	for _, p := range k.Params {
		if err := v.define(p.Value); err != nil {
			return fmt.Errorf("%s: %w", k.Name, err)
		}
	}
	if err := v.block(k.Body, nil, nil); err != nil {
		return fmt.Errorf("%s: %w", k.Name, err)
	}
	return nil
}

type verifier struct {
	kernel  *Kernel
	defined []bool
	visible []*Value
}

func (v *verifier) define(values ...*Value) error {
	for _, x := range values {
		if x.Const || x.ID < 0 || x.ID >= len(v.defined) || v.defined[x.ID] {
			return fmt.Errorf("%s is not a fresh value", x)
		}
		v.defined[x.ID], v.visible[x.ID] = true, x
	}
	return nil
}

func (v *verifier) use(values []*Value) error {
	for _, x := range values {
		if !x.Const && (x.ID < 0 || x.ID >= len(v.visible) || v.visible[x.ID] != x) {
			return fmt.Errorf("%s is used where it is not defined", x)
		}
	}
	return nil
}

func (v *verifier) hide(values []*Value) {
	for _, x := range values {
		v.visible[x.ID] = nil
	}
}

func (v *verifier) block(b *Block, params, yield []Type) error {
	if b == nil {
		return fmt.Errorf("a block is missing")
	}
	if err := matchTypes("block parameters", b.Params, params); err != nil {
		return err
	}
	if err := v.define(b.Params...); err != nil {
		return err
	}
	for _, in := range b.Instrs {
		if err := v.instr(in); err != nil {
			return fmt.Errorf("%s: %w", in.Op.Name, err)
		}
	}
	if err := v.use(b.Yield); err != nil {
		return err
	}
	v.hide(b.Params)
	for _, in := range b.Instrs {
		v.hide(in.Results)
	}
	return matchTypes("yielded values", b.Yield, yield)
}

func (v *verifier) instr(in *Instr) error {
	if err := v.use(in.Args); err != nil {
		return err
	}
	args, results := in.Op.In, in.Op.Out
	var params []Type
	switch in.Op {
	case For:
		results = typesOf(in.Results)
		args, params = append([]Type{I32, I32, I32}, results...), append([]Type{I32}, results...)
	case If:
		args, results = []Type{Pred}, typesOf(in.Results)
	case TableAddr:
		if in.Imm < 0 || in.Imm >= len(v.kernel.Tables) {
			return fmt.Errorf("there is no table %d", in.Imm)
		}
	}
	if err := matchTypes("arguments", in.Args, args); err != nil {
		return err
	}
	if err := matchTypes("results", in.Results, results); err != nil {
		return err
	}
	for _, inner := range in.Blocks() {
		if err := v.block(inner, params, results); err != nil {
			return err
		}
	}
	return v.define(in.Results...)
}

func matchTypes(what string, values []*Value, want []Type) error {
	if got := typesOf(values); !slices.Equal(got, want) {
		return fmt.Errorf("%s are %v, want %v", what, got, want)
	}
	return nil
}

func typesOf(values []*Value) []Type {
	types := make([]Type, len(values))
	for i, x := range values {
		types[i] = x.Type
	}
	return types
}
