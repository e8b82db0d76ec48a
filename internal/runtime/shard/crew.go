package shard

import (
	"fmt"
	"sync"

	"github.com/kerf/kerf/internal/runtime/backend"
)

// crew has a goroutine for each rank. After one task fails it runs no more, since the ranks may be out of step.
type crew struct {
	tasks   []chan func(rank int) error
	pending sync.WaitGroup
	// abort frees the ranks that wait for one which has failed.
	abort   func()
	failing sync.Once
	failure error
}

func newCrew(ranks int, abort func()) *crew {
	c := &crew{abort: abort}
	for rank := range ranks {
		tasks := make(chan func(int) error, 1)
		c.tasks = append(c.tasks, tasks)
		go func() {
			for task := range tasks {
				if err := try(task, rank); err != nil {
					c.fail(fmt.Errorf("tensor-parallel rank %d: %w", rank, err))
				}
				c.pending.Done()
			}
		}()
	}
	return c
}

func try(task func(int) error, rank int) (err error) {
	defer backend.Recover("a rank", &err)
	return task(rank)
}

// fail keeps the first failure, of which the others are echoes.
func (c *crew) fail(err error) {
	c.failing.Do(func() {
		c.failure = err
		c.abort()
	})
}

// run does a task for all ranks at once, and waits for them.
func (c *crew) run(task func(rank int) error) error {
	if c.failure != nil {
		return c.failure
	}
	c.pending.Add(len(c.tasks))
	for _, tasks := range c.tasks {
		tasks <- task
	}
	c.pending.Wait()
	return c.failure
}

func (c *crew) dismiss() {
	for _, tasks := range c.tasks {
		close(tasks)
	}
	c.tasks = nil
}
