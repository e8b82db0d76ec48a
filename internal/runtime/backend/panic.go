package backend

import (
	"fmt"
	"log/slog"
	"runtime/debug"
	"strings"
)

// Recover is deferred by a goroutine that drives a back end, where a panic would end the process. It logs one and makes it an error.
func Recover(who string, err *error) {
	if value := recover(); value != nil {
		slog.Error(who+" panicked", "panic", fmt.Sprint(value), "stack", string(debug.Stack()))
		// Clients see this, so a stack in the value stays in the log.
		summary, _, _ := strings.Cut(fmt.Sprint(value), "\n")
		*err = fmt.Errorf("internal error: %s", summary)
	}
}
