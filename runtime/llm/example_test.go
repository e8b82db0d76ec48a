package llm_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kerf/kerf/runtime/llm"
)

// The tiny model here stands for a real one, such as "Qwen/Qwen3-0.6B".
func Example() {
	ctx := context.Background()
	model, err := llm.Open(ctx, "../../internal/runtime/cpu/testdata/trains", llm.Options{Device: "cpu"})
	if err != nil {
		log.Panic(err)
	}
	defer model.Close()
	prompt, err := model.Encode("The ", true)
	if err != nil {
		log.Panic(err)
	}
	var answer []int32
	for token, err := range model.Generate(ctx, llm.Request{Prompt: prompt, MaxTokens: 8}) {
		if err != nil {
			log.Panic(err)
		}
		answer = append(answer, token.ID)
	}
	text, err := model.Decode(append(prompt, answer...))
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("%.4s… and %d tokens more\n", text, len(answer))
	// Output: The … and 8 tokens more
}
