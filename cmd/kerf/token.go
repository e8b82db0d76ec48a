package main

import (
	"fmt"
	"time"

	"github.com/kerf/kerf/internal/runtime/access"
)

type tokenCommand struct {
	Tenant string        `arg:"" help:"The tenant's name."`
	TTL    time.Duration `name:"ttl" default:"24h" help:"How long the token lasts, such as 90m or 720h."`
}

func (t *tokenCommand) Run(c *console) error {
	if t.TTL < time.Second {
		return fmt.Errorf("--ttl is %v; it must be at least 1s", t.TTL)
	}
	guard, err := access.FromEnvironment()
	if err != nil {
		return err
	}
	token, err := guard.Mint(t.Tenant, time.Now().Add(t.TTL))
	if err != nil {
		return err
	}
	return c.print(token + "\n")
}
