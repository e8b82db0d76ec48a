package cmdline

import (
	"slices"
	"strings"

	"github.com/posener/complete"

	"github.com/kerf/kerf/internal/runtime/hub"
	"github.com/kerf/kerf/runtime/kernel"
)

// Models predicts the models in the cache, and folders.
var Models = complete.PredictOr(Folders, complete.PredictFunc(func(complete.Args) []string {
	setup, _ := hub.Describe()
	return setup.Models
}))

// Caches predicts a format, or the second of KEYS/VALUES, and plan files.
func Caches(formats func(complete.Args) []kernel.Format) complete.Predictor {
	return complete.PredictFunc(func(line complete.Args) (words []string) {
		known := formats(line)
		keys, _, paired := strings.Cut(line.Last, "/")
		paired = paired && slices.ContainsFunc(known, func(f kernel.Format) bool { return f.Name == keys })
		for _, f := range known {
			switch {
			case !paired:
				words = append(words, f.Name)
			case f.Basis == "" && f.Outliers == nil:
				words = append(words, keys+"/"+f.Name)
			}
		}
		// With no word begun, the working folder's contents would bury the formats.
		if line.Last != "" {
			words = append(words, complete.PredictFiles("*.y*ml").Predict(line)...)
		}
		return words
	})
}
