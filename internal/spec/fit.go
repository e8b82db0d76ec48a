package spec

import "fmt"

// misfit is why a format cannot serve an entry.
type misfit struct{ cause, remedy string }

// valuesMisfit and keysMisfit are the rules of kernel.Format.Fits. They return nil if the format fits.
func valuesMisfit(f Format) *misfit {
	switch {
	case f.Basis != "":
		return &misfit{fmt.Sprintf("format %q has a basis, which is for keys: only scores can be taken in the projected space", f.Name),
			"give the values a format without one"}
	case f.Outliers.Channels > 0:
		return &misfit{fmt.Sprintf("format %q has outliers, which are for keys: calibration orders only their channels", f.Name),
			"give the values a format without them"}
	}
	return nil
}

// keysMisfit passes over a head dim or page size of zero, which has been refused already.
func keysMisfit(f Format, headDim, pageTokens int) *misfit {
	switch {
	case headDim > 0 && f.Rank >= headDim:
		return &misfit{fmt.Sprintf("format %q has rank %d, which drops nothing at head dim %d", f.Name, f.Rank, headDim),
			"use a lower rank, or no basis"}
	case headDim > 0 && f.Outliers.Channels >= headDim:
		return &misfit{fmt.Sprintf("format %q has %d outlier channels, which leaves none of head dim %d", f.Name, f.Outliers.Channels, headDim),
			"use fewer"}
	case pageTokens > 0 && f.Basis == "page" && f.Rank >= pageTokens:
		return &misfit{fmt.Sprintf("format %q stores %d basis rows in each page, no fewer than its %d tokens", f.Name, f.Rank, pageTokens),
			fmt.Sprintf("use longer pages, such as `page: {tokens: %d}`", maxPageTokens)}
	}
	return nil
}

// weightsMisfit passes over a format with no code or no bits, which has been refused already.
func weightsMisfit(f Format) *misfit {
	var reason string
	switch {
	case f.Code == "":
		return nil
	case f.Code != "bf16" && f.Code != "affine":
		reason = fmt.Sprintf("its code is %s, and the matmuls read bf16 or affine", f.Code)
	case f.Basis != "" || f.Outliers.Channels > 0:
		reason = "a basis and outliers are for keys"
	case f.Transform == "hadamard":
		reason = "it has a transform, and the matmuls rotate nothing"
	case f.Code == "bf16" || f.Bits == 0:
		return nil
	case f.Bits != 4 && f.Bits != 8:
		reason = fmt.Sprintf("it has %g bits, and the matmuls read 4 or 8", f.Bits)
	case f.Scale != "group":
		reason = fmt.Sprintf("it has `scale: %s`, and the matmuls need `scale: group`", f.Scale)
	default:
		return nil
	}
	return &misfit{fmt.Sprintf("format %q cannot hold weights: %s", f.Name, reason), "use bf16, int8 or int4"}
}
