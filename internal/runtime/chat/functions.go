package chat

import (
	"errors"
	"fmt"
	"time"

	"github.com/ardanlabs/jinja"
	"github.com/ncruces/go-strftime"
)

// The names by which a prepared template calls Kerf's own functions.
const (
	ownPrefix      = "kerf_"
	toJSONName     = ownPrefix + "tojson"
	stringName     = ownPrefix + "string"
	dictSortName   = ownPrefix + "dictsort"
	mapName        = ownPrefix + "map"
	outputName     = ownPrefix + "output"
	passName       = ownPrefix + "pass"
	enterMacroName = ownPrefix + "enter_macro"
	leaveMacroName = ownPrefix + "leave_macro"
)

const maxRange = 100_000 // The limit of Jinja2's sandbox.

type function = func(args []jinja.Value, options map[string]jinja.Value) (jinja.Value, error)

// functions returns, for one rendering, the functions that the library lacks or defines differently.
func functions(now func() time.Time) map[string]jinja.Value {
	b := &budget{now: now, deadline: now().Add(maxDuration)}
	values := map[string]jinja.Value{}
	for name, f := range map[string]function{
		toJSONName:     toJSON,
		stringName:     toString,
		dictSortName:   sortedItems,
		mapName:        mapItems,
		outputName:     b.output,
		passName:       b.pass,
		enterMacroName: b.enterMacro,
		leaveMacroName: b.leaveMacro,
		"range":        boundedRange,
		"strftime_now": strftimeAt(now),
	} {
		values[name] = jinja.NewCallable(name, f)
	}
	return values
}

func toString(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	if len(args) != 1 {
		return jinja.Undefined(), errors.New("the string filter takes no arguments")
	}
	return jinja.NewString(pythonText(args[0])), nil
}

// pythonText is how Jinja2 prints a value. The library prints nothing for none, and 20 for 20.0.
func pythonText(v jinja.Value) string {
	switch {
	case v.IsString():
		return v.AsString()
	case v.IsFloat():
		return pythonFloat(v.AsFloat())
	case v.IsUndefined() || v.IsCallable():
		return ""
	}
	return v.String()
}

func strftimeAt(now func() time.Time) function {
	return func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		if len(args) != 1 || !args[0].IsString() {
			return jinja.Undefined(), errors.New("strftime_now takes one format string")
		}
		return jinja.NewString(strftime.Format(args[0].AsString(), now())), nil
	}
}

func boundedRange(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	if len(args) == 1 {
		args = []jinja.Value{jinja.NewInt(0), args[0]}
	}
	if len(args) == 2 {
		args = []jinja.Value{args[0], args[1], jinja.NewInt(1)}
	}
	if len(args) != 3 || !args[0].IsInt() || !args[1].IsInt() || !args[2].IsInt() || args[2].AsInt() == 0 {
		return jinja.Undefined(), errors.New("range takes one to three integers, and its step cannot be 0")
	}
	var items []jinja.Value
	stop, step := args[1].AsInt(), args[2].AsInt()
	for i := args[0].AsInt(); step > 0 && i < stop || step < 0 && i > stop; i += step {
		if len(items) == maxRange {
			return jinja.Undefined(), fmt.Errorf("range yields more than %d numbers", maxRange)
		}
		items = append(items, jinja.NewInt(i))
	}
	return jinja.NewList(items), nil
}
