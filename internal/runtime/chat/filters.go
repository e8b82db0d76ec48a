package chat

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// sortedItems is dictsort, which in Jinja2 ignores case unless told otherwise.
func sortedItems(args []jinja.Value, options map[string]jinja.Value) (jinja.Value, error) {
	if _, byValue := options["by"]; len(args) != 1 || byValue {
		return jinja.Undefined(), errors.New("the dictsort filter takes only case_sensitive and reverse, by name")
	}
	if !args[0].IsDict() {
		return jinja.Undefined(), errors.New("the dictsort filter needs a mapping")
	}
	dict := args[0].AsDict()
	order := map[string]string{}
	for _, key := range dict.Keys {
		if order[key] = key; !options["case_sensitive"].IsTruthy() {
			order[key] = strings.ToLower(key)
		}
	}
	sign := 1
	if options["reverse"].IsTruthy() {
		sign = -1
	}
	var items []jinja.Value
	for _, key := range slices.SortedStableFunc(slices.Values(dict.Keys), func(a, b string) int { return sign * cmp.Compare(order[a], order[b]) }) {
		items = append(items, jinja.NewList([]jinja.Value{jinja.NewString(key), dict.Data[key]}))
	}
	return jinja.NewList(items), nil
}

var textFilters = map[string]func(string) string{"upper": strings.ToUpper, "lower": strings.ToLower, "trim": strings.TrimSpace}

// mapItems is map. Given a filter's name, the library's returns the items as they are.
func mapItems(args []jinja.Value, options map[string]jinja.Value) (jinja.Value, error) {
	attribute, picks := options["attribute"]
	if !picks && (len(args) != 2 || textFilters[pythonText(args[1])] == nil) {
		return jinja.Undefined(), errors.New("the map filter takes only an attribute, upper, lower or trim")
	}
	if !args[0].IsList() {
		return jinja.NewList(nil), nil
	}
	var items []jinja.Value
	for _, item := range args[0].AsList().Items {
		switch {
		case !picks:
			items = append(items, jinja.NewString(textFilters[pythonText(args[1])](pythonText(item))))
		case item.IsDict() && item.AsDict().Has(pythonText(attribute)):
			items = append(items, item.AsDict().Data[pythonText(attribute)])
		default:
			items = append(items, options["default"])
		}
	}
	return jinja.NewList(items), nil
}
