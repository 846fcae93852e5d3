"""Time and memory of ZCA, and the memory of normalizing large Dask arrays."""

import argparse
import resource
import subprocess
import sys
import time
import tracemalloc

import dask.array as da
import numpy as np
from timing import best_seconds

import lcn
from lcn.preprocessing import ZCA


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def beyond_memory() -> None:
    rng = da.random.default_rng(0)
    x = rng.random((16_700, 3, 224, 224), dtype="float32", chunks=(100, -1, -1, -1))
    seconds = best_seconds(abs(lcn.local_contrast_norm(x)).mean().compute)
    print(f"Dask, {x.nbytes / 1e9:.1f} GB: {seconds:.1f} s, process peak {peak_gb():.2f} GB")


def _plane() -> da.Array:
    return da.random.default_rng(0).random((20_000, 20_000), dtype="float32", chunks=2_000)


def one_plane() -> None:
    x = _plane()
    y = lcn.local_contrast_norm(x)
    abs(y).mean().compute()
    print(f"Dask, a 20,000×20,000 plane in chunks of {y.chunksize}: peak {peak_gb():.2f} GB")
    expected = lcn.local_contrast_norm(x.compute())
    errors = da.map_blocks(
        lambda chunk, block_info: abs(
            chunk - expected[tuple(slice(*ends) for ends in block_info[0]["array-location"])]
        ),
        y,
        meta=y,
        name="errors",
    )
    print(f"Largest difference from the result in memory: {errors.max().compute():.1g}")


def one_plane_on_a_cluster() -> None:
    import psutil
    from distributed import Client, LocalCluster

    options = dict(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1")
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        processes, peak = [psutil.Process(), *psutil.Process().children(recursive=True)], 0
        result = client.compute(abs(lcn.local_contrast_norm(_plane())).mean())
        while not result.done():  # PSS counts the libraries that the processes share only once.
            peak = max(peak, sum(process.memory_full_info().pss for process in processes))
            time.sleep(0.02)
        result.result()
        own = " + ".join(f"{gb:.2f}" for gb in [peak_gb(), *client.run(peak_gb).values()])
    print(f"That plane on a LocalCluster: peak {peak / 1e9:.2f} GB in all (each process: {own})")


def few_large_images() -> None:
    x = np.random.default_rng(0).random((10, 3, 100, 100), "float32")

    def there_and_back() -> np.ndarray:
        zca = ZCA().fit(x)
        return zca.inverse_transform(zca.transform(x))

    tracemalloc.start()
    np.testing.assert_allclose(there_and_back(), x, atol=1e-5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"ZCA, 10×3×100×100, and back: {best_seconds(there_and_back):.3f} s, {peak / 1e6:.0f} MB")


def many_small_images() -> None:
    x = np.random.default_rng(0).random((50_000, 3, 32, 32), "float32")

    def with_numpy() -> object:
        rows = x.reshape(len(x), -1)
        centred = rows - rows.mean(axis=0)
        return np.linalg.eigh(centred.T @ centred / np.float32(len(x)))

    ours, theirs = (
        min(best_seconds(call) for _ in range(2)) for call in (lambda: ZCA().fit(x), with_numpy)
    )
    print(f"ZCA fit, 50000×3×32×32: {ours:.2f} s; NumPy {theirs:.2f} s ({theirs / ours:.2f}×)")


def main() -> None:
    every = beyond_memory, one_plane, one_plane_on_a_cluster, few_large_images, many_small_images
    cases = {case.__name__: case for case in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=cases, help="by default, all")
    if name := parser.parse_args().case:
        return cases[name]()
    for name in cases:  # Each in a process of its own, because a process's peak never falls.
        subprocess.run([sys.executable, __file__, "--case", name], check=True)


if __name__ == "__main__":
    main()
