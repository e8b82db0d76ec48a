package yamlfile

import (
	"reflect"
	"strings"
)

// Keys returns the keys that the yaml tags of a struct give its mapping, in order.
func Keys[T any]() (keys []string) {
	for _, f := range reflect.VisibleFields(reflect.TypeFor[T]()) {
		if key, _, _ := strings.Cut(f.Tag.Get("yaml"), ","); key != "" && key != "-" {
			keys = append(keys, key)
		}
	}
	return keys
}
