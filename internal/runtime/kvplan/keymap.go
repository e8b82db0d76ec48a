package kvplan

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/mat"

	"github.com/kerf/kerf/internal/codec"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// Every channel's variance is raised by these shares of its own and of the mean
// variance. That bounds the map's gain in directions that calibration hardly saw.
const (
	ownRidge  = 0.02
	meanRidge = 0.002
)

var errMoments = errors.New("the calibration's moments are not those of any keys and queries; calibrate again")

// NewKeyMap returns the map that suits a key format.
//
// A code's error is about isotropic and proportional to the vector's energy, so
// the expected squared error of a score goes as the product of the mapped keys' and
// queries' energies. That is least when the two have proportional second moments.
// A format that neither rotates nor projects keeps its channels apart, and is
// balanced channel by channel.
func NewKeyMap(m *Moments, keys *kernel.Format, layer model.Attention) (*KeyMap, error) {
	d := layer.HeadDim
	if err := m.fits(d); err != nil {
		return nil, err
	}
	mean := slices.Clone(m.Mean)
	k, q := symmetric(m.Keys, d), symmetric(m.Queries, d)
	if layer.SoftCap != 0 {
		// A cap sees a shift of the scores, so the mean stays in the keys.
		k.SymRankOne(k, 1, mat.NewVecDense(d, widen(mean)))
		clear(mean)
	}
	if !regularise(k) || !regularise(q) {
		return nil, errMoments
	}
	b, err := chooseBalance(k, q, keys)
	if err != nil {
		return nil, err
	}
	result := &KeyMap{Mean: mean, Keys: narrow(b.keys), Queries: narrow(b.queries)}
	if keys.Calibrated() && keys.Signs != "" {
		for _, part := range keys.Parts(d) {
			if part.Channels <= 0 || part.First+part.Channels > d {
				return nil, fmt.Errorf("format %s needs more than the %d channels of a head", keys.Name, d)
			}
			rotatePart(result.Keys, d, part, keys.Signs)
			rotatePart(result.Queries, d, part, keys.Signs)
		}
	}
	return result, nil
}

func (m *Moments) fits(d int) error {
	if d < 1 || len(m.Mean) != d || len(m.Keys) != d*d || len(m.Queries) != d*d {
		return fmt.Errorf("the calibration is for head dim %d, not %d", len(m.Mean), d)
	}
	for _, x := range slices.Concat(m.Mean, m.Keys, m.Queries) {
		if math.IsNaN(float64(x)) || math.IsInf(float64(x), 0) {
			return errMoments
		}
	}
	return nil
}

// balance is a pair of matrices with keys·queriesᵀ = I.
type balance struct{ keys, queries *mat.Dense }

func chooseBalance(k, q *mat.SymDense, f *kernel.Format) (balance, error) {
	d := k.SymmetricDim()
	strength := func(channel int) float64 { return k.At(channel, channel) * q.At(channel, channel) }
	switch {
	case f.Basis == kernel.RopePairsBasis:
		var order []int
		for _, pair := range strongestFirst(d/2, func(i int) float64 { return strength(i) + strength(i+d/2) }) {
			order = append(order, pair, pair+d/2)
		}
		return balanceChannels(k, q, order), nil
	case f.Basis != "" || f.Rotated():
		return balanceDirections(k, q)
	case f.Outliers != nil:
		return balanceChannels(k, q, strongestFirst(d, strength)), nil
	}
	return balanceChannels(k, q, strongestFirst(d, func(int) float64 { return 0 })), nil
}

// strongestFirst sorts the numbers below n. Equals keep their order.
func strongestFirst(n int, strength func(int) float64) []int {
	order := make([]int, n)
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(strength(b), strength(a)) })
	return order
}

// balanceChannels scales each channel, and moves channel order[i] to place i.
func balanceChannels(k, q *mat.SymDense, order []int) balance {
	d := k.SymmetricDim()
	b := balance{mat.NewDense(d, d, nil), mat.NewDense(d, d, nil)}
	for place, channel := range order {
		gain := math.Pow(q.At(channel, channel)/k.At(channel, channel), 0.25)
		b.keys.Set(channel, place, gain)
		b.queries.Set(channel, place, 1/gain)
	}
	return b
}

// balanceDirections makes both moments the same diagonal matrix, in falling order.
// With k = L·Lᵀ, q = R·Rᵀ and Lᵀ·R = U·Σ·Vᵀ, the maps are R·V/√Σ and L·U/√Σ.
func balanceDirections(k, q *mat.SymDense) (balance, error) {
	var keyRoot, queryRoot mat.Cholesky
	if !keyRoot.Factorize(k) || !queryRoot.Factorize(q) {
		return balance{}, errMoments
	}
	l, r := keyRoot.RawU().T(), queryRoot.RawU().T()
	var product, u, v mat.Dense
	product.Mul(l.T(), r)
	var svd mat.SVD
	if !svd.Factorize(&product, mat.SVDFull) {
		return balance{}, errMoments
	}
	svd.UTo(&u)
	svd.VTo(&v)
	gains := svd.Values(nil)
	for i, sigma := range gains {
		// A direction's sign is arbitrary. Fixing it gives one map on every machine.
		gains[i] = math.Copysign(1/math.Sqrt(sigma), mat.Sum(u.ColView(i)))
	}
	scale := mat.NewDiagDense(len(gains), gains)
	b := balance{new(mat.Dense), new(mat.Dense)}
	b.keys.Product(r, &v, scale)
	b.queries.Product(l, &u, scale)
	return b, nil
}

// regularise adds the ridges and scales a moment to a mean variance of about one, so
// that keys and queries keep their sizes. It reports false for a negative variance.
func regularise(s *mat.SymDense) bool {
	d := s.SymmetricDim()
	if trace := s.Trace(); trace > 0 {
		s.ScaleSym(float64(d)/trace, s)
	}
	for i := range d {
		variance := s.At(i, i)*(1+ownRidge) + meanRidge
		if variance <= 0 {
			return false
		}
		s.SetSym(i, i, variance)
	}
	return true
}

// rotatePart turns a part's columns by the orthogonal matrix M·S/√channels.
func rotatePart(matrix []float32, d int, part kernel.Stretch, signs string) {
	rotation := codec.NewRotation(signs, part.Channels)
	scale := float32(1 / math.Sqrt(float64(part.Channels)))
	for row := range slices.Chunk(matrix, d) {
		columns := row[part.First:][:part.Channels]
		rotation.Query(columns)
		for i := range columns {
			columns[i] *= scale
		}
	}
}

func symmetric(values []float32, d int) *mat.SymDense { return mat.NewSymDense(d, widen(values)) }

func widen(values []float32) []float64 {
	wide := make([]float64, len(values))
	for i, x := range values {
		wide[i] = float64(x)
	}
	return wide
}

func narrow(m *mat.Dense) []float32 {
	rows, cols := m.Dims()
	values := make([]float32, 0, rows*cols)
	for i := range rows {
		for _, x := range m.RawRowView(i) {
			values = append(values, float32(x))
		}
	}
	return values
}
