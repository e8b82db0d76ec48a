# The shipped entries that the tests use.
version: 1
attention:
  - {head_dim: 64, group: 4, keys: bf16, values: bf16}
  - {head_dim: 64, group: 4, keys: int8, values: int8}
  - {head_dim: 64, group: 4, keys: vq4, values: vq4}
