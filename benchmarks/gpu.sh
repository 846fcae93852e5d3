#!/usr/bin/env bash
# The GPU tests, then the GPU benchmark, with no network. Run from the checkout.
#
#   benchmarks/gpu.sh download WHEELS [DEVICE]          where there is a network
#   benchmarks/gpu.sh run WHEELS [DEVICE [OPTION...]]   on the GPU machine, with the same Python
#
# DEVICE is gpu, or jax to rehearse on a CPU. Options go to speed.py.
set -euo pipefail

usage="usage: $0 download|run WHEELS [gpu|jax [OPTION...]]"
action=${1:?$usage} wheels=${2:?$usage} device=${3:-gpu}
shift $(($# < 3 ? $# : 3))
extras=pytensor,test,benchmarks
[[ $device == gpu ]] && extras+=,gpu

case $action in
download)
    python3 -m pip wheel --wheel-dir "$wheels" "setuptools>=77" ".[$extras]"
    ;;
run)
    python3 -m venv .venv-gpu
    .venv-gpu/bin/pip install --quiet --no-index --find-links "$wheels" --editable ".[$extras]"
    # The benchmark's processes share the card, so none may reserve most of it.
    export XLA_PYTHON_CLIENT_PREALLOCATE=false
    .venv-gpu/bin/python -m pytest -q -m device --backend pytensor --device "$device"
    .venv-gpu/bin/python benchmarks/speed.py --device "$device" --methods lcn "$@"
    ;;
*)
    echo "$usage" >&2
    exit 2
    ;;
esac
