# The built-in formats, which every spec can name.
version: 1
formats:
  f16: {code: f16}
  bf16: {code: bf16}

  # Scalar Lloyd-Max codebooks, as in TurboQuant.
  tq4: {transform: hadamard, code: codebook, bits: 4}
  tq3: {transform: hadamard, code: codebook, bits: 3}
  tq2: {transform: hadamard, code: codebook, bits: 2}

  # Vector codebooks: less error in the same bytes.
  vq4: {transform: hadamard, code: codebook, bits: 4, dims: 2}
  vq3: {transform: hadamard, code: codebook, bits: 3, dims: 2}
  vq2: {transform: hadamard, code: codebook, bits: 2, dims: 4}
