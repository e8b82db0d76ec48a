// Package intmath rounds and multiplies counts. They are not negative, and divisors are positive.
package intmath

// CeilDiv returns how many runs of y cover x.
func CeilDiv(x, y int) int { return (x + y - 1) / y }

// RoundUp returns the least multiple of y that is not below x.
func RoundUp(x, y int) int { return CeilDiv(x, y) * y }

// Product multiplies the factors. That of none is one.
func Product(factors []int) int {
	total := 1
	for _, factor := range factors {
		total *= factor
	}
	return total
}
