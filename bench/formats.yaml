# Kernels for timing the built-in formats that do not ship. Formats for keys alone get f16 values.
version: 1
attention:
  - {head_dim: 128, group: 4, keys: rq6, values: rq6}
  - {head_dim: 128, group: 4, keys: rq5, values: rq5}
  - {head_dim: 128, group: 4, keys: lut4, values: lut4}
  - {head_dim: 128, group: 4, keys: pca32, values: f16}
  - {head_dim: 128, group: 4, keys: rope32, values: f16}
  - {head_dim: 128, group: 4, keys: split3, values: f16}
  - {head_dim: 128, group: 4, keys: page16, values: f16, page: {tokens: 64}}
