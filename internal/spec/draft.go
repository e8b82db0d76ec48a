package spec

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Draft returns the text of the spec for a model with that head dim and query
// group. kv is a built-in format, or two of them as KEYS/VALUES.
func Draft(headDim, group int, kv string) (string, error) {
	keys, values, err := splitKV(kv)
	if err != nil {
		return "", err
	}
	if !validHeadDim(int64(headDim)) {
		return "", fmt.Errorf("the model's head dim is %d, and kernels need %s; run it with `--device cpu --kv f16`",
			headDim, headDims)
	}
	if group < 1 || group > maxGroup {
		return "", fmt.Errorf("the model has %d query heads per KV head, and kernels serve 1 to %d; run it with `--device cpu --kv f16`", group, maxGroup)
	}
	return fmt.Sprintf(`version: %d
attention:
  - {head_dim: %d, group: %d, keys: %s, values: %s}
decoder:
  - {weights: bf16}
`, Version, headDim, group, keys, values), nil
}

func splitKV(kv string) (keys, values string, err error) {
	names := strings.Split(kv, "/")
	if len(names) > 2 {
		return "", "", errors.New("--kv takes FORMAT or KEYS/VALUES, such as vq4 or vq4/vq3")
	}
	builtIn, err := read()
	if err != nil {
		return "", "", err
	}
	var known []string
	for _, f := range builtIn.Formats {
		known = append(known, f.Name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return "", "", fmt.Errorf("format %q is not supported; use %s, then edit the spec if you want a format of your own", name, oneOf(known))
		}
	}
	return names[0], names[len(names)-1], nil
}
