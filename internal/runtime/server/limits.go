package server

import "time"

// Limits bounds what one client can make the server do or hold. All must be positive.
type Limits struct {
	BodyBytes int64
	// Choices is the largest n, and Sequences the most prompts times n.
	Choices, Sequences int
	// ReadTimeout is for a whole request to arrive, and WriteTimeout for one write to leave.
	ReadTimeout, WriteTimeout time.Duration
	// DrainTimeout is the time that requests get to end in, once the server is told to stop.
	DrainTimeout time.Duration
}

const (
	maxHeaderBytes = 64 << 10
	headerTimeout  = 10 * time.Second
	// idleTimeout outlasts the pools of common proxies, so that they close first.
	idleTimeout = 2 * time.Minute

	maxDepth = 64
	// maxItems counts a body's strings, lists and objects, which cost far more in memory than on the wire.
	maxItems = 1 << 18

	maxStops      = 32
	maxStopBytes  = 1024
	maxStopTokens = 256
	maxSaltBytes  = 1024
	// leastDetokenized ids may be decoded at once, however short the context.
	leastDetokenized = 1 << 18
	// maxReported counts the echoed tokens and log-probabilities of one reply.
	maxReported = 1 << 22
	// An echoed text counts as a token for each echoBytesPerToken, if it has fewer: some tokens are very long.
	echoBytesPerToken = 8
)
