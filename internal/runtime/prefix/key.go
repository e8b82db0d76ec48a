package prefix

import (
	"crypto/sha256"
	"encoding/binary"
)

// key names a run of pages from the start of a sequence, and all else that decides
// their content or their owner. Equal keys are trusted without comparing tokens.
type key [sha256.Size]byte

// A message is a list of fields, each with its tag and length, so no two lists read alike.
// Whatever else comes to affect a page gets a tag here.
const (
	identityField byte = iota + 1
	tenantField
	saltField
	parentField
	tokensField
	adapterField
	ranksField
	placeField
	givenField
)

func appendHeader(message []byte, tag byte, length int) []byte {
	return binary.LittleEndian.AppendUint64(append(message, tag), uint64(length))
}

func appendField[T string | []byte](message []byte, tag byte, value T) []byte {
	return append(appendHeader(message, tag, len(value)), value...)
}

func appendNumbers(message []byte, tag byte, numbers []int32) []byte {
	message = appendHeader(message, tag, 4*len(numbers))
	for _, number := range numbers {
		message = binary.LittleEndian.AppendUint32(message, uint32(number))
	}
	return message
}

// rootKey is the key of no pages.
func (c *Cache) rootKey(tenant, salt string, adapter []byte) key {
	message := appendField(nil, identityField, c.identity)
	message = appendField(message, tenantField, tenant)
	message = appendField(message, adapterField, adapter)
	return sha256.Sum256(appendField(message, saltField, salt))
}

// nextKey is the key of one page more.
func (c *Cache) nextKey(parent *key, text Text, start, end int) key {
	message := appendField(c.message[:0], parentField, parent[:])
	message = appendNumbers(message, tokensField, text.Tokens[start:end])
	if text.Ranks != nil {
		message = appendNumbers(message, ranksField, text.Ranks[start:end])
	}
	if text.Inputs != nil {
		message = appendInputs(message, text.Inputs, start, end)
	}
	c.message = message
	return sha256.Sum256(message)
}
