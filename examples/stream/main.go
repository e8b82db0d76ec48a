// Stream prints a model's continuation of a prompt as it is drawn, until the model ends it, the
// time is up, or Ctrl-C is pressed.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/kerf/kerf/runtime/llm"
)

var (
	kv        = flag.String("kv", "vq4", "the format of the cache")
	maxTokens = flag.Int("max-tokens", 64, "the most tokens to draw; 0 for as many as the context allows")
	timeout   = flag.Duration("timeout", time.Minute, "how long to draw for")
)

func main() {
	log.SetFlags(0)
	if flag.Parse(); flag.NArg() != 2 {
		log.Fatal("usage: stream [flags] MODEL PROMPT")
	}
	if err := run(flag.Arg(0), flag.Arg(1)); err != nil {
		log.Fatal(err)
	}
}

func run(name, text string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	model, err := llm.Open(ctx, name, llm.Options{KV: *kv})
	if err != nil {
		return err
	}
	defer model.Close()

	ctx, cancel := context.WithTimeout(ctx, *timeout)
	defer cancel()
	count, err := stream(ctx, model, text)
	fmt.Println()
	if ctx.Err() != nil {
		log.Printf("stopped after %d tokens: %v", count, context.Cause(ctx))
		return nil
	}
	return err
}

func stream(ctx context.Context, model *llm.Model, text string) (count int, _ error) {
	ids, err := model.Encode(text, true)
	if err != nil {
		return 0, err
	}
	for token, err := range model.Generate(ctx, llm.Request{Prompt: ids, MaxTokens: *maxTokens}) {
		if err != nil {
			return count, err
		}
		fmt.Print(token.Text)
		count++
	}
	return count, nil
}
