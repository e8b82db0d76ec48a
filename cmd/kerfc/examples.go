package main

import "github.com/kerf/kerf/internal/cmdline"

const draftExample = "kerfc spec HuggingFaceTB/SmolLM2-135M-Instruct --kv vq4/vq3 > spec.yaml"

var examples = cmdline.Examples{
	"kerfc":         {draftExample, "kerfc check spec.yaml", "kerfc build spec.yaml -o kernels"},
	"kerfc build":   {"kerfc build spec.yaml -o kernels", "kerfc build spec.yaml --tuning tuning.yaml -o kernels", "kerfc build spec.yaml --dump ptx --only decode"},
	"kerfc check":   {"kerfc check spec.yaml", "kerfc check spec.yaml --device cuda --long --only decode"},
	"kerfc explain": {"kerfc explain spec.yaml", "kerfc explain spec.yaml --html spec.html"},
	"kerfc schema":  {"kerfc schema spec > spec.schema.json"},
	"kerfc tune":    {"kerfc tune spec.yaml -o tuning.yaml --model ./my-model"},
	"kerfc spec":    {draftExample, "kerfc spec ./my-model --kv mine --formats mine.yaml"},
	"kerfc completion": {
		"source <(kerfc completion bash)", "source <(kerfc completion zsh)", "kerfc completion fish | source",
	},
}
