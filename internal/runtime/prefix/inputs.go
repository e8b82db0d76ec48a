package prefix

// Inputs is what a caller gives for a sequence besides its tokens.
type Inputs interface {
	// At returns a token's place in RoPE, and the digest of all else that is given for it, or nil.
	At(position int) (place [3]int32, digest []byte)
}

// appendInputs adds nothing for plain text in its usual place, so the pages before an
// image are shared with requests that have another or none.
func appendInputs(message []byte, inputs Inputs, start, end int) []byte {
	for position := int32(start); position < int32(end); position++ {
		if place, digest := inputs.At(int(position)); digest != nil || place != [3]int32{position, position, position} {
			message = appendNumbers(message, placeField, []int32{position, place[0], place[1], place[2]})
			message = appendField(message, givenField, digest)
		}
	}
	return message
}
