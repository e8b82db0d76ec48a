# The kernels that are embedded in kerf. Run `make generate` after a change.
version: 1
attention:
  - {head_dim: 64, group: 4, keys: f16, values: f16}
  - {head_dim: 64, group: 4, keys: bf16, values: bf16}
  - {head_dim: 64, group: 4, keys: fp8, values: fp8}
  - {head_dim: 64, group: 4, keys: int8, values: int8}
  - {head_dim: 64, group: 4, keys: int4, values: int4}
  - {head_dim: 64, group: 4, keys: tq4, values: tq4}
  - {head_dim: 64, group: 4, keys: tq3, values: tq3}
  - {head_dim: 64, group: 4, keys: tq2, values: tq2}
  - {head_dim: 64, group: 4, keys: vq4, values: vq4}
  - {head_dim: 64, group: 4, keys: vq3.5, values: vq3.5}
  - {head_dim: 64, group: 4, keys: vq3, values: vq3}
  - {head_dim: 64, group: 4, keys: vq2.5, values: vq2.5}
  - {head_dim: 64, group: 4, keys: vq2, values: vq2}
  - {head_dim: 64, group: 4, keys: int8, values: vq4}
  - {head_dim: 64, group: 4, keys: rq5, values: vq4}
  - {head_dim: 64, group: 4, keys: rq5, values: vq3}
  - {head_dim: 64, group: 4, keys: vq4, values: vq3}
  - {head_dim: 64, group: 4, keys: vq3, values: vq4}
  - {head_dim: 64, group: 4, keys: vq3, values: vq2}

  - {head_dim: 128, group: 4, keys: f16, values: f16}
  - {head_dim: 128, group: 4, keys: bf16, values: bf16}
  - {head_dim: 128, group: 4, keys: fp8, values: fp8}
  - {head_dim: 128, group: 4, keys: int8, values: int8}
  - {head_dim: 128, group: 4, keys: int4, values: int4}
  - {head_dim: 128, group: 4, keys: tq4, values: tq4}
  - {head_dim: 128, group: 4, keys: tq3, values: tq3}
  - {head_dim: 128, group: 4, keys: tq2, values: tq2}
  - {head_dim: 128, group: 4, keys: vq4, values: vq4}
  - {head_dim: 128, group: 4, keys: vq3.5, values: vq3.5}
  - {head_dim: 128, group: 4, keys: vq3, values: vq3}
  - {head_dim: 128, group: 4, keys: vq2.5, values: vq2.5}
  - {head_dim: 128, group: 4, keys: vq2, values: vq2}
  - {head_dim: 128, group: 4, keys: int8, values: vq4}
  - {head_dim: 128, group: 4, keys: rq5, values: vq4}
  - {head_dim: 128, group: 4, keys: rq5, values: vq3}
  - {head_dim: 128, group: 4, keys: vq4, values: vq3}
  - {head_dim: 128, group: 4, keys: vq3, values: vq4}
  - {head_dim: 128, group: 4, keys: vq3, values: vq2}

  - {head_dim: 128, group: 8, keys: f16, values: f16}
  - {head_dim: 128, group: 8, keys: vq4, values: vq4}

  - {head_dim: 256, group: 4, keys: f16, values: f16}
  - {head_dim: 256, group: 4, keys: vq4, values: vq4}

  - {head_dim: 512, group: 4, keys: f16, values: f16}
  - {head_dim: 512, group: 4, keys: vq4, values: vq4}
decoder:
  - {weights: bf16}
  - {weights: int8}
  - {weights: int4}
  - {weights: w8a8-int8}
  - {weights: w8a8-fp8}
  - {weights: fp8-block}
tensor_train:
  - {in: [16, 16, 16], out: [16, 28, 32]}
