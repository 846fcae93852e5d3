#!/usr/bin/env bash
# Tests and times every GPU path on a machine that has no network. docs/gpu.md has the details.
#
#   benchmarks/gpu.sh list > installed.txt           on the GPU machine: the packages that it has
#   benchmarks/gpu.sh pack FOLDER [installed.txt]    with a network: the rest, and Theano
#   benchmarks/gpu.sh keep FOLDER                    on the GPU machine: a part of what was packed
#   benchmarks/gpu.sh run FOLDER [STEP...]           on the GPU machine; by default every step
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/..")
python=${PYTHON:-python3}
work=$(realpath -m "${WORK:-$checkout/.venv-gpu-offline}")
steps=(theano_tests theano_example pytensor_tests pytensor_example torch jax layer training)

if [[ -n ${REHEARSE:-} ]]; then
    theano_device=opencl0:0 jax_device=jax torch_device=cpu any_device=cpu
    few_cases=(--cases 1) few_tests=(--cases 1 -k bytes) short=(--epochs 1)
    layer=(--shapes 2x3x12x12 --forward-only --skip "PyTorch compiled" "PyTorch compiled loops")
    training=(--networks lenet --rounds 0) peers=(PyTorch)
else
    theano_device=gpu jax_device=gpu torch_device=cuda any_device=gpu
    few_cases=() few_tests=() short=() training=() peers=(PyTorch "PyTorch compiled" JAX)
    layer=(--shapes 512x64x24x24 64x3x256x256 2x3x1080x1920) # Each has over 10 million values.
fi

step_theano_tests() {
    try "$theano" -m pytest -q -m device --backend theano --device "$theano_device" "${few_tests[@]}"
}
step_theano_example() {
    try "$theano" examples/cnn.py ${MNIST:+"$MNIST"} --backend theano --device "$theano_device" "${short[@]}"
}
step_pytensor_tests() {
    try "$python" -m pytest -q -m device --backend pytensor --device "$jax_device" "${few_tests[@]}"
}
step_pytensor_example() {
    try "$python" examples/cnn.py ${MNIST:+"$MNIST"} --backend pytensor --device "$jax_device" "${short[@]}"
}
step_torch() {
    try "$python" -m pytest -q tests/test_tensor_devices.py -k torch --device "$jax_device" "${few_cases[@]}"
    try "$python" examples/pytorch_cnn.py --device "$torch_device" "${short[@]}"
}
step_jax() {
    try "$python" -m pytest -q tests/test_tensor_devices.py -k jax --device "$jax_device" "${few_cases[@]}"
}
step_layer() {
    try "$python" benchmarks/speed.py --device "$jax_device" --methods lcn --theano-python "$theano" "${layer[@]}"
}
step_training() {
    # Apart, because that benchmark stops at a contender that fails.
    local command=("$python" benchmarks/training.py --device "$any_device" "${training[@]}")
    try "${command[@]}" --contenders "${peers[@]}" "lcn PyTensor"
    try "${command[@]}" --contenders PyTorch "lcn Theano" --theano-python "$theano"
}

outcomes=()
try() {
    local start=$SECONDS outcome=passed
    echo "== $step: $*"
    timeout "${TIMEOUT:-0}" "$@" || outcome="FAILED with status $?"
    outcomes+=("$step: $outcome in $((SECONDS - start)) s")
}

list() { "$python" -m pip list --format freeze; }

# Whether a list of packages, one a line, names this one in any spelling.
names() { grep -qiE "^${2//[-_.]/[-_.]}([ =]|$)" "$1"; }

# Prints those wheels of a folder that a list of packages names (yes), or lacks (no).
wheels() {
    local wheel name listed
    for wheel in "$1"/*.whl; do
        [[ -e $wheel ]] || continue
        name=${wheel##*/} listed=no
        names "$2" "${name%%-*}" && listed=yes
        [[ $listed != "$3" ]] || echo "$wheel"
    done
}

pack() {
    local installed=${2:-/dev/null} wanted=pytensor,test others=() prefix=$work/packing
    names "$installed" jax || wanted+=,gpu
    names "$installed" torch || others+=(torch)
    "$python" -m pip download --quiet --only-binary :all: --dest "$1" ".[$wanted]" "${others[@]}"
    wheels "$1" "$installed" yes | xargs -r -d '\n' rm

    rm -rf "$prefix" "$1"/theano.tar.xz.*
    "${CONDA:-micromamba}" create --yes --quiet --prefix "$prefix" --channel conda-forge \
        python=3.10 theano=1.0.5 pygpu numba "numpy<1.24" scipy "setuptools<80" pip
    "$prefix/bin/python" -m pip install --quiet --no-compile "numpy<1.24" ".[test]"
    echo "$prefix" >"$prefix/old-prefix"
    # Without its compilers, which are most of it: Theano then uses the machine's g++.
    (cd "$prefix" && tar --exclude={__pycache__,'*.a',lib/gcc,'lib*san.so*',site-packages/{pip,lcn}} \
        --exclude=site-packages/{numba,scipy,sklearn,skimage,networkx,dask}/{,'*/'}tests \
        -c old-prefix bin/python* include lib) |
        xz --threads 0 | split --bytes 40M --numeric-suffixes - "$1/theano.tar.xz."
    rm -rf "$prefix"
    du -h "$1"/*
}

keep() {
    mkdir -p "$work/packed"
    cp -r "$1/." "$work/packed"
}

set_up_python() {
    local missing
    list >"$work/installed.txt"
    mapfile -t missing < <(wheels "$work/packed" "$work/installed.txt" no)
    ((${#missing[@]} == 0)) || "$python" -m pip install --quiet --no-index --no-deps --no-compile \
        --upgrade --target "$work/site" "${missing[@]}"
}

set_up_theano() {
    local prefix=$work/theano links
    if [[ ! -e $prefix/unpacked ]]; then
        mkdir -p "$prefix"
        cat "$work"/packed/theano.tar.xz.* | tar -C "$prefix" -xJ || return
        # Theano links its modules against the folders that these files name.
        sed -i "s|$(<"$prefix/old-prefix")|$prefix|g" "$prefix"/lib/python3.10/_sysconfigdata*.py
        touch "$prefix/unpacked"
    fi
    # The machine's own Python knows where its wheels keep NVIDIA's libraries.
    links=$("$python" -c 'import pathlib, sys, lcn.backends.cuda as cuda
print(*cuda.linking_commands(pathlib.Path(sys.argv[1])), sep="\n")' "$work/cuda") || return
    printf '#!/usr/bin/env bash\n%s\nPYTHONPATH=%q exec %q "$@"\n' \
        "$links" "$checkout" "$prefix/bin/python" >"$theano"
    chmod +x "$theano"
}

run() {
    keep "$1"
    (($# == 1)) || steps=("${@:2}")
    for step in "${steps[@]}"; do
        declare -F "step_$step" >/dev/null || usage
    done
    theano=$work/theano-python
    # The benchmarks' processes share the card, so none may reserve most of it.
    export PYTHONPATH=$checkout:$work/site PYTHONUNBUFFERED=1 XLA_PYTHON_CLIENT_PREALLOCATE=false
    nvidia-smi --query-gpu=name,driver_version --format=csv,noheader || echo "No NVIDIA driver."
    set_up_python || outcomes+=("installing the wheels: FAILED")
    if [[ ${steps[*]} =~ theano|layer|training ]]; then
        set_up_theano || outcomes+=("unpacking Theano: FAILED")
    fi
    for step in "${steps[@]}"; do "step_$step"; done
    printf '%s\n' "== Summary" "${outcomes[@]}"
    [[ ${outcomes[*]} != *FAILED* ]]
}

usage() {
    sed -n '4,7s/^#//p' "$checkout/benchmarks/gpu.sh" >&2
    echo "The steps: $(declare -F | sed -n 's/.* step_//p' | xargs)" >&2
    exit 2
}

case ${1:-}:${2:+folder} in
list:) list ;;
pack:folder | keep:folder | run:folder)
    arguments=("$(realpath -m "$2")" "${@:3}")
    [[ $1 != pack || $# -lt 3 ]] || arguments[1]=$(realpath -e "$3")
    MNIST=${MNIST:+$(realpath -e "$MNIST")}
    cd "$checkout"
    "$1" "${arguments[@]}"
    ;;
*) usage ;;
esac
