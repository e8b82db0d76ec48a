# Choices of `kerfc tune`. Give this file to `kerfc build --tuning`.
version: 1
device: "NVIDIA H100 80GB HBM3"
decoder:
  - weight_bits: 16
    tiles:
      - {method: stream, rows: 4, outputs: 32, warps: 8, stages: 5}
      - {method: stream, rows: 8, outputs: 32, warps: 8, stages: 5}
      - {method: stream, rows: 16, outputs: 32, warps: 8, stages: 4}
      - {method: piped, rows: 32, outputs: 32, warps: 4, stages: 6}
      - {method: stream, rows: 32, outputs: 32, warps: 4, stages: 6}
      - {method: warpgroup, rows: 64, outputs: 128, warps: 4, stages: 5}
      - {method: staged, rows: 128, outputs: 128, warps: 4, stages: 3}
      - {method: warpgroup, rows: 128, outputs: 128, warps: 8, stages: 6}
      - {method: warpgroup, rows: 128, outputs: 256, warps: 8, stages: 4}
  - weight_bits: 8
    tiles:
      - {method: stream, rows: 4, outputs: 32, warps: 16, stages: 2}
      - {method: stream, rows: 8, outputs: 32, warps: 8, stages: 8}
      - {method: stream, rows: 16, outputs: 32, warps: 8, stages: 6}
      - {method: stream, rows: 32, outputs: 32, warps: 8, stages: 3}
      - {method: staged, rows: 64, outputs: 256, warps: 8, stages: 4}
      - {method: staged, rows: 128, outputs: 128, warps: 4, stages: 3}
      - {method: warpgroup, rows: 128, outputs: 128, warps: 8, stages: 6}
      - {method: warpgroup, rows: 256, outputs: 128, warps: 8, stages: 4}
  - weight_bits: 4
    tiles:
      - {method: stream, rows: 4, outputs: 32, warps: 16, stages: 3}
      - {method: stream, rows: 8, outputs: 32, warps: 16, stages: 2}
      - {method: stream, rows: 16, outputs: 32, warps: 8, stages: 3}
      - {method: staged, rows: 32, outputs: 256, warps: 4, stages: 12}
      - {method: staged, rows: 64, outputs: 256, warps: 8, stages: 4}
      - {method: staged, rows: 128, outputs: 128, warps: 4, stages: 4}
      - {method: warpgroup, rows: 128, outputs: 128, warps: 8, stages: 6}
      - {method: warpgroup, rows: 256, outputs: 128, warps: 8, stages: 4}
  - scheme: w8a8-int8
    tiles:
      - {method: piped, rows: 8, outputs: 32, warps: 4, stages: 10}
      - {method: piped, rows: 16, outputs: 32, warps: 4, stages: 8}
      - {method: stream, rows: 16, outputs: 32, warps: 8, stages: 4}
      - {method: piped, rows: 32, outputs: 32, warps: 4, stages: 6}
      - {method: stream, rows: 32, outputs: 32, warps: 4, stages: 6}
      - {method: warpgroup, rows: 64, outputs: 128, warps: 4, stages: 7}
      - {method: staged, rows: 128, outputs: 128, warps: 4, stages: 3}
      - {method: warpgroup, rows: 128, outputs: 128, warps: 8, stages: 6}
      - {method: warpgroup, rows: 128, outputs: 256, warps: 8, stages: 4}
  - scheme: w8a8-fp8
    tiles:
      - {method: piped, rows: 8, outputs: 32, warps: 4, stages: 10}
      - {method: piped, rows: 16, outputs: 32, warps: 4, stages: 8}
      - {method: stream, rows: 16, outputs: 32, warps: 8, stages: 4}
      - {method: piped, rows: 32, outputs: 32, warps: 4, stages: 6}
      - {method: warpgroup, rows: 64, outputs: 128, warps: 4, stages: 7}
      - {method: staged, rows: 128, outputs: 128, warps: 4, stages: 3}
      - {method: warpgroup, rows: 128, outputs: 128, warps: 8, stages: 6}
      - {method: warpgroup, rows: 128, outputs: 256, warps: 8, stages: 4}
  - scheme: fp8-block
    tiles:
      - {method: stream, rows: 16, outputs: 32, warps: 8, stages: 6}
      - {method: stream, rows: 32, outputs: 32, warps: 8, stages: 3}
      - {method: staged, rows: 64, outputs: 128, warps: 4, stages: 5}
      - {method: staged, rows: 128, outputs: 128, warps: 4, stages: 3}
      - {method: warpgroup, rows: 256, outputs: 128, warps: 8, stages: 4}
