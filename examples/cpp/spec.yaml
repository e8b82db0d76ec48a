version: 1
attention:
  - {head_dim: 128, group: 4, keys: int8, values: vq4}
