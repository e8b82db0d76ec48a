#!/usr/bin/env bash
# Runs the checks that need a GPU: all of them, or those named as arguments.
# It needs `make build`, and nvcc and compute-sanitizer on the PATH.
#
#   MODEL  a checkpoint folder, for the devices and adapters checks
#   TRAINS a checkpoint with trains, for the trains check, and KERNELS a folder with their kernels, if they need one
#   SWEEP  a folder that kerfc build made from bench/sweep.yaml, if there is no llc
#   LIMIT  seconds that one check may take (600); one that runs out has failed
#
# They run one at a time, since processes that share a GPU slow each other many times over.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

known=(ptx nvcc sweep sweep-nvcc pool long devices adapters trains memcheck racecheck initcheck synccheck memcheck-sweep)
all=(bin/kerfc check spec/kernels.yaml --device cuda)
few=(bin/kerfc check bench/gpu_checks.yaml --device cuda)
sweep=(bin/kerfc check bench/sweep.yaml --device cuda ${SWEEP:+--kernels "$SWEEP"})
sanitize=(compute-sanitizer --error-exitcode 1 --tool)

limited() { timeout --kill-after 2 "${LIMIT:-600}" "$@"; }

check() {
  case $1 in
    ptx) limited "${all[@]}" ;;
    nvcc) limited "${all[@]}" --from cuda ;;
    sweep) limited "${sweep[@]}" ;;
    sweep-nvcc) limited "${sweep[@]}" --from cuda ;;
    pool) limited "${few[@]}" --pool 9GiB ;;
    long) limited "${few[@]}" --long ;;
    devices) limited python3 -u bench/devices.py "${MODEL:?set it to a checkpoint folder}" ;;
    adapters) limited python3 -u bench/adapters.py bin/kerf "${MODEL:?set it to a checkpoint folder}" --device cuda ;;
    trains)
      for rank in 3 8 auto; do
        limited python3 -u bench/devices.py "${TRAINS:?set it to a checkpoint folder}" --formats f16 --rank $rank ${KERNELS:+--kernels "$KERNELS"} || return
      done
      ;;
    memcheck | initcheck) limited "${sanitize[@]}" "$1" "${all[@]}" ;;
    # By itself, the tool leaves too little room for the mbarriers of prefill90.
    synccheck) limited "${sanitize[@]}" synccheck --num-cuda-barriers 2048 "${all[@]}" ;;
    racecheck) limited "${sanitize[@]}" racecheck "${few[@]}" ;;
    memcheck-sweep) limited "${sanitize[@]}" memcheck "${sweep[@]}" ;;
    *) echo "There is no such check; choose from: ${known[*]}" && return 2 ;;
  esac
}

# Counts kerfc's lines in place of showing them; failures and all else pass through.
summarize() {
  awk '/^checking / { next }
    /^ok / { passed++; if ($2 + 0 > worst) worst = $2 + 0; next }
    /^FAIL / { failed++ }
    { print }
    END { if (passed + failed) printf "%d of %d kernels passed, with errors up to %.1e\n", passed, passed + failed, worst }'
}

(($#)) || set -- "${known[@]}"
failed=0
for name in "$@"; do
  echo "== $name"
  start=$SECONDS
  check "$name" 2>&1 | summarize
  status=${PIPESTATUS[0]}
  echo "exit status $status after $((SECONDS - start)) s"
  ((status == 0)) || failed=1
done
exit "$failed"
