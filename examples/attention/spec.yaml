version: 1
formats:
  mine: {transform: hadamard, code: affine, bits: 6, scale: group}
attention:
  - {head_dim: 80, group: 2, keys: mine, values: mine}
