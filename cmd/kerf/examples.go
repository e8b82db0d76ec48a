package main

import "github.com/kerf/kerf/internal/cmdline"

const exampleModel = "HuggingFaceTB/SmolLM2-135M-Instruct"

var examples = cmdline.Examples{
	"kerf": {
		"kerf doctor",
		"kerf run " + exampleModel + ` "Why is the sky blue?"`,
		"kerf serve " + exampleModel + " --kv vq4",
	},
	"kerf run": {
		"kerf run " + exampleModel + ` "Why is the sky blue?"`,
		"kerf run " + exampleModel + " --kv vq4 < question.txt",
		"kerf run " + exampleModel + " --select 1024 < long-question.txt",
		"kerf run ./my-model --batch prompts.jsonl --json > answers.jsonl",
	},
	"kerf serve": {
		"kerf serve " + exampleModel + " --kv vq4",
		"kerf serve ./my-model --port 8080 --max-model-len 8K --lora-modules sql=./sql-lora",
	},
	"kerf inspect": {"kerf inspect " + exampleModel + " --kv vq4"},
	"kerf eval":    {"kerf eval " + exampleModel + " --text book.txt --kv vq4 --kv vq3"},
	"kerf calibrate": {
		"kerf calibrate " + exampleModel + " --text book.txt --bits 4.5 -o plan.yaml",
		"kerf calibrate " + exampleModel + " --reuse plan.yaml --bits 3.5 -o small.yaml",
		"kerf calibrate " + exampleModel + " --text book.txt --kv vq4 --evict 2048 -o evict.yaml",
	},
	"kerf factor": {"kerf factor " + exampleModel + " --text book.txt -o smol-int4"},
	"kerf token":  {"kerf token acme --ttl 720h"},
	"kerf doctor": {"kerf doctor", "kerf doctor --kernels ./kernels --json"},
	"kerf completion": {
		"source <(kerf completion bash)", "source <(kerf completion zsh)", "kerf completion fish | source",
	},

	"kerf bench":            {"kerf bench step " + exampleModel + " --cases 1x512", "kerf bench attention --kv vq4"},
	"kerf bench attention":  {"kerf bench attention --kv vq4 --cases 32x8k,1x128k+63x1k"},
	"kerf bench matmul":     {"kerf bench matmul --weights int4 --rows 1,32"},
	"kerf bench train":      {"kerf bench train --ranks 4,8,16"},
	"kerf bench prefill":    {"kerf bench prefill --kv vq4 --cases 1x8k"},
	"kerf bench step":       {"kerf bench step " + exampleModel + " --cases 1x512", "kerf bench step --kv vq4 --cases 32x8k --json"},
	"kerf bench generation": {"kerf bench generation --shape qwen3-0.6b --kv plan.yaml --tokens 8192"},
	"kerf bench adapters":   {"kerf bench adapters --adapters 8 --rank 16"},
	"kerf bench ranks":      {"kerf bench ranks --weights int4"},
	"kerf bench serve":      {"kerf bench serve --shape qwen3-0.6b --cases 32x1k"},
	"kerf bench capacity":   {"kerf bench capacity " + exampleModel + " --kv vq4 --max-model-len 8K"},
}
