# The built-in formats, which every spec can name.
version: 1
formats:
  f16: {code: f16}
  bf16: {code: bf16}
  fp8: {code: e4m3, scale: token}

  # A scale and an offset for every 32 channels.
  int8: {code: affine, bits: 8, scale: group}
  int4: {code: affine, bits: 4, scale: group}

  # Rotated, so that one scale and offset serve a whole token.
  rq6: {transform: hadamard, code: affine, bits: 6, scale: token}
  rq5: {transform: hadamard, code: affine, bits: 5, scale: token}

  # Scalar Lloyd-Max codebooks, as in TurboQuant.
  tq4: {transform: hadamard, code: codebook, bits: 4}
  tq3: {transform: hadamard, code: codebook, bits: 3}
  tq2: {transform: hadamard, code: codebook, bits: 2}

  # Vector codebooks: less error in the same bytes.
  vq4: {transform: hadamard, code: codebook, bits: 4, dims: 2}
  vq3.5: {transform: hadamard, code: codebook, bits: 3.5, dims: 2}
  vq3: {transform: hadamard, code: codebook, bits: 3, dims: 2}
  vq2.5: {transform: hadamard, code: codebook, bits: 2.5, dims: 2}
  vq2: {transform: hadamard, code: codebook, bits: 2, dims: 4}

  # A lookup table fitted to each page.
  lut4: {transform: hadamard, code: table, bits: 4}

  # For keys alone. page16 needs pages of at least 32 tokens, and the others calibration.
  pca32: {transform: hadamard, basis: calibrated, rank: 32, code: affine, bits: 8, scale: token}
  rope32: {basis: rope_pairs, rank: 32, code: affine, bits: 8, scale: token}
  page16: {basis: page, rank: 16, code: f16}
  split3:
    transform: hadamard
    code: codebook
    bits: 3
    dims: 2
    outliers: {channels: 16, code: affine, bits: 6, scale: token}
