# Shapes and formats that no shipped kernel has, to be checked on a GPU:
#
#   kerfc check bench/sweep.yaml --device cuda
version: 1
formats:
  turned_f16: {transform: hadamard, code: f16}
  turned_bf16: {transform: hadamard, code: bf16, seed: 3}
  fp8_bare: {code: e4m3, scale: none}
  fp8_group: {transform: hadamard, code: e4m3, scale: group}
  int2: {code: affine, bits: 2, scale: group}
  int3: {transform: hadamard, code: affine, bits: 3, scale: group}
  int4_token: {code: affine, bits: 4, scale: token}
  int7: {code: affine, bits: 7, scale: group}
  int8_token: {code: affine, bits: 8, scale: token}
  sign: {transform: hadamard, code: codebook, bits: 1}
  plain4: {code: codebook, bits: 4, scale: group}
  vq1.25: {transform: hadamard, code: codebook, bits: 1.25, dims: 4, seed: 7}
  vq1.5: {transform: hadamard, code: codebook, bits: 1.5, dims: 2, scale: group}
  lut1: {code: table, bits: 1, scale: none}
  lut2: {code: table, bits: 2, scale: group}
  lut3: {transform: hadamard, code: table, bits: 3, scale: none}
  pca16: {basis: calibrated, rank: 16, code: f16}
  pca48: {transform: hadamard, basis: calibrated, rank: 48, code: codebook, bits: 4, dims: 2, scale: group}
  pca64_split:
    basis: calibrated
    rank: 64
    code: table
    bits: 3
    outliers: {channels: 16, code: f16}
  rope16: {basis: rope_pairs, rank: 16, code: e4m3}
  page16_int8: {basis: page, rank: 16, code: affine, bits: 8, scale: token}
  page16_lut: {basis: page, rank: 16, code: table, bits: 4, scale: none}
  page32: {transform: hadamard, basis: page, rank: 32, code: codebook, bits: 4, dims: 2}
  split_fp8: {code: affine, bits: 2, scale: group, outliers: {channels: 48, code: e4m3, scale: group}}
  split_luts: {code: table, bits: 2, outliers: {channels: 32, code: table, bits: 4, scale: group}}
attention:
  # Floats, and head dims that are no power of two.
  - {head_dim: 32, group: 1, keys: f16, values: bf16}
  - {head_dim: 48, group: 3, keys: bf16, values: f16, page: {tokens: 48, align: pow2}}
  - {head_dim: 80, group: 2, keys: turned_bf16, values: turned_f16, window: 100}
  - {head_dim: 112, group: 7, keys: f16, values: vq4, page: {tokens: 32}}
  - {head_dim: 48, group: 16, keys: vq3, values: bf16, softcap: 50}

  # 8-bit floats.
  - {head_dim: 32, group: 5, keys: fp8, values: fp8_bare}
  - {head_dim: 80, group: 4, keys: fp8_bare, values: fp8_group, page: {align: 128}}
  - {head_dim: 112, group: 1, keys: fp8_group, values: fp8, scale: 0.05}

  # Affine codes of every width.
  - {head_dim: 32, group: 32, keys: int4, values: int8}
  - {head_dim: 48, group: 2, keys: int8, values: int4, page: {tokens: 64}}
  - {head_dim: 80, group: 6, keys: int4, values: int4, window: 37, softcap: 30}
  - {head_dim: 96, group: 8, keys: int8_token, values: int4_token, page: {align: 16}}
  - {head_dim: 48, group: 1, keys: int2, values: int3}
  - {head_dim: 64, group: 9, keys: int3, values: int2, page: {tokens: 32, align: pow2}}
  - {head_dim: 112, group: 3, keys: rq5, values: rq6}
  - {head_dim: 32, group: 2, keys: rq6, values: int7, page: {tokens: 128}}
  - {head_dim: 144, group: 4, keys: int7, values: rq5}

  # Codebooks.
  - {head_dim: 32, group: 24, keys: vq2, values: tq3, page: {tokens: 80, align: 4096}}
  - {head_dim: 48, group: 4, keys: vq4, values: vq4}
  - {head_dim: 80, group: 12, keys: vq3.5, values: vq2.5}
  - {head_dim: 96, group: 4, keys: vq2.5, values: vq3.5, window: 1}
  - {head_dim: 112, group: 2, keys: tq3, values: vq2}
  - {head_dim: 48, group: 5, keys: sign, values: vq1.25, page: {tokens: 96}}
  - {head_dim: 80, group: 1, keys: vq1.25, values: sign}
  - {head_dim: 48, group: 8, keys: plain4, values: vq1.5, scale: 1}
  - {head_dim: 160, group: 2, keys: vq1.5, values: plain4}

  # Tables fitted to each page.
  - {head_dim: 64, group: 4, keys: lut4, values: lut4}
  - {head_dim: 48, group: 3, keys: lut2, values: lut3, page: {tokens: 32}}
  - {head_dim: 32, group: 17, keys: lut3, values: lut1, page: {tokens: 112, align: pow2}}
  - {head_dim: 80, group: 2, keys: lut1, values: lut2, window: 300}

  # Fixed bases.
  - {head_dim: 64, group: 3, keys: pca32, values: vq4}
  - {head_dim: 32, group: 4, keys: pca16, values: f16}
  - {head_dim: 96, group: 2, keys: pca48, values: int4, softcap: 5}
  - {head_dim: 128, group: 8, keys: rope32, values: int8}
  - {head_dim: 48, group: 1, keys: rope16, values: tq2, page: {tokens: 32}}

  # A basis in each page.
  - {head_dim: 64, group: 4, keys: page16, values: vq4, page: {tokens: 32}}
  - {head_dim: 48, group: 6, keys: page16_int8, values: int8, page: {tokens: 64}, window: 150}
  - {head_dim: 32, group: 1, keys: page16_lut, values: f16, page: {tokens: 48}}
  - {head_dim: 80, group: 2, keys: page32, values: tq4, page: {tokens: 48, align: 256}, softcap: 20}

  # Splits.
  - {head_dim: 64, group: 4, keys: split3, values: vq3}
  - {head_dim: 96, group: 5, keys: split_fp8, values: fp8}
  - {head_dim: 48, group: 2, keys: split_luts, values: lut4, page: {tokens: 32}}
  - {head_dim: 80, group: 3, keys: pca64_split, values: tq2}

  # Wide heads.
  - {head_dim: 192, group: 16, keys: fp8, values: int4}
  - {head_dim: 256, group: 2, keys: int8, values: vq3, window: 512, softcap: 50, scale: 0.0625}
  - {head_dim: 272, group: 2, keys: tq4, values: int4}
  - {head_dim: 496, group: 1, keys: int4, values: tq2}
  - {head_dim: 512, group: 8, keys: vq4, values: vq4}
  - {head_dim: 512, group: 2, keys: bf16, values: bf16}
tensor_train:
  # Two cores. The first is plain.
  - {in: [577, 1], out: [1, 1531], ranks: [8, 100, 256]}
  - {in: [32, 48], out: [40, 32], ranks: [8, 32, 256]}
  - {in: [24, 24], out: [32, 48]}
  - {in: [3, 5], out: [7, 1], ranks: [1, 200]}
  - {in: [1, 577], out: [191, 1], ranks: [8]}
  - {in: [256, 43], out: [33, 16], ranks: [5]}
  # Three.
  - {in: [8, 8, 9], out: [8, 12, 16]}
  - {in: [8, 12, 16], out: [8, 8, 9]}
  - {in: [16, 28, 32], out: [16, 16, 16]}
  - {in: [7, 17, 37], out: [19, 5, 131], ranks: [3, 24]}
  - {in: [16, 16, 8], out: [16, 6, 16], ranks: [16, 64]}
  - {in: [1, 1, 1], out: [1, 1, 1], ranks: [1]}
  # Four.
  - {in: [8, 8, 8, 8], out: [8, 8, 14, 16]}
  - {in: [4, 4, 6, 6], out: [4, 6, 8, 8], ranks: [4, 8]}
  - {in: [3, 5, 2, 7], out: [7, 1, 3, 19], ranks: [1, 20, 64]}
