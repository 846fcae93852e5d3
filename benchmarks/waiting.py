"""What users wait for besides throughput: imports, compilers, small calls and huge ones."""

import argparse
import os
import subprocess
import sys
import tempfile
import timeit
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
from timing import best_seconds

import lcn

EXAMPLES = Path(__file__).parent.parent / "examples"


def seconds_in_new_process(python: str, folder: str, setup: str, timed: str) -> float:
    """With ``folder`` for all caches."""
    script = f"{setup}\nfrom time import time\nstart = time()\n{timed}\nprint(time() - start)"
    flags = f"base_compiledir={folder}"
    caches = {"NUMBA_CACHE_DIR": folder, "THEANO_FLAGS": flags, "PYTENSOR_FLAGS": flags}
    output = subprocess.check_output([python, "-c", script], env=os.environ | caches, cwd=EXAMPLES)
    return float(output.split()[-1])


def cold_and_warm(name: str, python: str, setup: str, timed: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        cold, *warm = (seconds_in_new_process(python, folder, setup, timed) for _ in range(3))
    print(f"{name}: {cold:.2f} s cold, {min(warm):.2f} s warm")


def cost(function: Callable[[np.ndarray], object], x: np.ndarray) -> np.ndarray:
    """Seconds, and the peak of bytes allocated."""
    function(x)
    tracemalloc.start()
    function(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([best_seconds(lambda: function(x), 1.0), peak])


def growth(name: str, small: tuple[int, ...], large: tuple[int, ...]) -> None:
    inputs = [np.random.default_rng(0).random(shape, "float32") for shape in (small, large)]
    ours, copy = ([cost(f, x) for x in inputs] for f in (lcn.local_contrast_norm, np.copy))
    time, memory = (ours[1] / ours[0]) / (copy[1] / copy[0])
    print(f"100 MB to 1 GB, {name}: time grows {time:.2f} and memory {memory:.2f} times a copy's")


def mixed_sizes(least: int, most: int) -> None:
    """A folder in which no two images have the same shape, and then the same folder again."""
    rng = np.random.default_rng(0)
    images = [
        rng.random(shape, "float32")
        for shape in set(map(tuple, rng.integers(least, most, (300, 2))))
    ]
    lcn.local_contrast_norm(np.ones((most, most), "float32"))
    seconds = timeit.repeat(lambda: [lcn.local_contrast_norm(x)[0, 0] for x in images], number=1)
    first, again = np.array([seconds[0], min(seconds)]) * 1e3 / len(images)
    print(f"sides of {least} to {most}: {first:.2f} ms a new shape, {again:.2f} a known one")


def beyond_32_bits() -> None:
    """The ends of one huge input must equal the results on those ends alone. It needs 18 GB."""
    for shape in (720_000, 3, 32, 32), (1, 1, 47_000, 47_000):
        x = np.zeros(shape, "float32")
        end = np.s_[-2:, :, -300:, -300:]
        x[end] = np.random.default_rng(0).random(x[end].shape)
        for method in lcn.METHODS if len(x) > 1 else ["lcn", "standardize"]:
            found = lcn.normalize(x, method)[end].copy()
            # So little of the single plane varies that its c is below the threshold.
            options = {} if len(x) > 1 else {"floor": None}
            expected = lcn.normalize(x[-2:, :, -400:, -400:], method, **options)[end]
            print(
                f"{method}, {x.size:,} values as {shape}: error {abs(found - expected).max():.1g}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--theano-python", help="the Python of an environment with Theano and lcn")
    parser.add_argument("--huge", action="store_true", help="only try more than 2³¹ values (18 GB)")
    args = parser.parse_args()
    if args.huge:
        return beyond_32_bits()

    cold_and_warm("import lcn", sys.executable, "", "import lcn")
    setup = "import lcn, numpy; x = numpy.ones((32, 32), 'float32')"
    for method in "lcn", "jarrett":
        call = f"lcn.normalize(numpy.stack([x, x])[None], {method!r})"
        cold_and_warm(f"first call, {method}", sys.executable, setup, call)
    for name, python in {"pytensor": sys.executable, "theano": args.theano_python}.items():
        if python:
            setup = f"import sys, cnn; sys.argv[1:] = ['--backend', {name!r}, '--epochs', '1']"
            cold_and_warm(f"one epoch of the example on {name}", python, setup, "cnn.main()")

    image = np.random.default_rng(0).random((32, 32), "float32")
    lcn.local_contrast_norm(image)
    print(f"32×32 image: {best_seconds(lambda: lcn.local_contrast_norm(image)) * 1e6:.0f} µs")
    mixed_sizes(150, 250)
    mixed_sizes(300, 600)
    growth("more samples", (166, 3, 224, 224), (1660, 3, 224, 224))
    growth("one larger plane", (5000, 5000), (15811, 15811))


if __name__ == "__main__":
    main()
