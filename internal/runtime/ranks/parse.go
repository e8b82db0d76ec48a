package ranks

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/kerf/kerf/internal/runtime/batch"
)

// ParseRank reads the value of --rank: "auto", which is batch.AutoRank, or a positive number.
func ParseRank(text string) (int, error) {
	word := strings.TrimSpace(text)
	if strings.EqualFold(word, "auto") {
		return batch.AutoRank, nil
	}
	if rank, ok := parseFixed(word); ok {
		return rank, nil
	}
	return 0, fmt.Errorf("%.40q is neither auto nor a whole number, 1 or more", text)
}

// ParseLadder reads the value of --rank-ladder, such as "4,8,16".
func ParseLadder(text string) ([]int, error) {
	if ladder := parseList(text, parseFixed); ladder != nil {
		return ladder, nil
	}
	return nil, fmt.Errorf("%.40q is not a list of ranks, such as 4,8,16", text)
}

// ParseThresholds reads the value of --rank-thresholds, such as "1.2,2.5".
func ParseThresholds(text string) ([]float32, error) {
	if thresholds := parseList(text, parseNats); thresholds != nil {
		return thresholds, nil
	}
	return nil, fmt.Errorf("%.40q is not a list of entropies in nats, such as 1.2,2.5", text)
}

func parseFixed(word string) (int, bool) {
	rank, err := strconv.Atoi(word)
	return rank, err == nil && rank > 0
}

func parseNats(word string) (float32, bool) {
	nats, err := strconv.ParseFloat(word, 32)
	return float32(nats), err == nil
}

// parseList returns nil for a list that is empty or has a bad item.
func parseList[T any](text string, parse func(string) (T, bool)) (list []T) {
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		item, ok := parse(word)
		if !ok {
			return nil
		}
		list = append(list, item)
	}
	return list
}
