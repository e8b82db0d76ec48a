#!/usr/bin/env bash
# Records the GPU figures: all of them, or those named as arguments. It needs `make build` and PyTorch.
#
#   RESULTS  the folder for the figures (bench/results)
#   KERNELS  a folder that kerfc build made from bench/formats.yaml, for formats
set -uo pipefail
cd "$(dirname "$0")/.." || exit

known=(attention attention-long attention-ragged attention-64 attention-256 select evict prefill matmul train adapters ranks step step-weights step-eight step-qwen experts serve serve-qwen footprint formats torch-decode torch-generate torch-compiled)
every_format=f16,bf16,fp8,int8,int4,rq6,rq5,tq4,tq3,tq2,vq4,vq3.5,vq3,vq2.5,vq2,lut4,pca32/f16,rope32/f16,split3/f16,page16/f16:64

record() {
  local name=$1
  script() { python3 -u "bench/$1.py" "${@:2}" --output "${RESULTS:-bench/results}/$name.json"; }
  # These time their own baseline.
  alone() {
    local file=${RESULTS:-bench/results}/$name.json
    bin/kerf bench "$@" --json >"$file.part" && mv "$file.part" "$file"
  }
  case $name in
    attention) script attention --formats f16,vq4,vq3,vq2 ;;
    attention-long) script attention --cases 1x32k,1x128k ;;
    attention-ragged) script attention --ragged 1x128k+63x1k ;;
    attention-64) script attention --head-dim 64 ;;
    attention-256) script attention --head-dim 256 ;;
    select) alone attention --kv vq4 --cases 8x128k,1x128k --select 16384 ;;
    evict) alone generation --shape qwen3-0.6b --kv bench/evict.yaml --case 4x512 ;;
    prefill) script prefill --formats f16,fp8,vq4,vq2 ;;
    matmul) script matmul --rows 1,2,4,8,16,32,48,64,128,256,1024,4096 ;;
    train) script train ;;
    adapters) alone adapters --cases 1x512,8x512,32x128,32x512,128x512 ;;
    ranks) alone ranks --cases 1x512,32x128 --repeats 41 ;;
    step) script step ;;
    step-weights) script step --formats f16 --weights int8,int4 --cases 1x512 ;;
    step-eight)
      for weights in bf16 w8a8-int8 w8a8-fp8; do
        name=step-$weights alone step --weights "$weights" --kv f16 --cases 1x512,32x512 || return
      done
      ;;
    step-qwen) script step --shape qwen3-0.6b --cases 1x512 ;;
    experts) script experts ;;
    serve) script serve --kv vq4 ;;
    serve-qwen) script serve --kv vq4 --shape qwen3-0.6b ;;
    footprint) script footprint --starts 3 ;;
    formats) script attention --kernels "${KERNELS:?set it to a kernel folder}" --cases 32x8k --formats "$every_format" ;;
    # These need `pip install "./python[transformers]" flashinfer-python`.
    torch-decode) script torch_decode ;;
    torch-generate) script torch_generate --tokens 17 ;;
    torch-compiled) script torch_generate --layers 8 --cases 8x8k --caches vq4:compiled,static ;;
    *) echo "There are no such figures; choose from: ${known[*]}" && return 2 ;;
  esac
}

(($#)) || set -- "${known[@]}"
failed=0
for name in "$@"; do
  start=$SECONDS
  record "$name" || failed=1
  echo "== $name took $((SECONDS - start)) s"
done
exit "$failed"
