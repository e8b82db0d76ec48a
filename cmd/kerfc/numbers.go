package main

import (
	"fmt"
	"math"
	"strconv"

	"github.com/dustin/go-humanize"
)

// decimal is a whole number in a flag. The parser's own would read 010 as eight.
type decimal uint32

func (d *decimal) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 10, 31)
	if err != nil {
		return fmt.Errorf("%q is not a whole number from 0 to %d", text, math.MaxInt32)
	}
	*d = decimal(n)
	return nil
}

type poolSize int64

func (s *poolSize) UnmarshalText(text []byte) error {
	bytes, err := humanize.ParseBytes(string(text))
	if err != nil || bytes > maxPoolBytes {
		return fmt.Errorf("%q is not a size of up to %s, such as 5GiB", text, humanize.IBytes(maxPoolBytes))
	}
	*s = poolSize(bytes)
	return nil
}

type sharedSize int

func (s *sharedSize) UnmarshalText(text []byte) error {
	const least, most = 1 << 10, 1 << 20
	bytes, err := humanize.ParseBytes(string(text))
	if err != nil || bytes < least || bytes > most {
		return fmt.Errorf("%q is not a size from %s to %s, such as 99KiB", text, humanize.IBytes(least), humanize.IBytes(most))
	}
	*s = sharedSize(bytes)
	return nil
}
