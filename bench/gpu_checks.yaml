# A kernel of each kind, for the checks that are too slow to run on all of them.
version: 1
attention:
  - {head_dim: 128, group: 4, keys: f16, values: f16}
  - {head_dim: 128, group: 4, keys: vq4, values: vq4}
  - {head_dim: 64, group: 4, keys: vq3, values: vq3}
  - {head_dim: 64, group: 4, keys: int4, values: int4}
decoder:
  - {weights: bf16}
  - {weights: int4}
  - {weights: w8a8-fp8}
tensor_train:
  - {in: [16, 16, 16], out: [16, 28, 32]}
