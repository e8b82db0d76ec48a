package tile

// Named numbers and names the values.
func Named(name string, vals []Val) []Val {
	for i, x := range vals {
		x.Named("%s%d", name, i)
	}
	return vals
}

// Floats reinterprets words as floats.
func Floats(words []Val) []Val {
	floats := make([]Val, len(words))
	for i, w := range words {
		floats[i] = w.AsFloat()
	}
	return floats
}

// Fold joins the values from left to right. There must be some.
func Fold(vals []Val, join func(Val, any) Val) Val {
	all := vals[0]
	for _, x := range vals[1:] {
		all = join(all, x)
	}
	return all
}

// Dot returns the product of x and the start of y.
func Dot(x, y []Val) Val {
	sum := x[0].Mul(y[0])
	for i := 1; i < len(x); i++ {
		sum = x[i].Fma(y[i], sum)
	}
	return sum
}
