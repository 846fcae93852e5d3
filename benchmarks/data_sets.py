"""Time and memory of ZCA, and the memory of normalizing a 10 GB Dask array."""

import resource
import tracemalloc

import dask.array as da
import numpy as np
from timing import best_seconds

import lcn
from lcn.preprocessing import ZCA


def beyond_memory() -> None:
    rng = da.random.default_rng(0)
    x = rng.random((16_700, 3, 224, 224), dtype="float32", chunks=(100, -1, -1, -1))
    seconds = best_seconds(abs(lcn.local_contrast_norm(x)).mean().compute)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"Dask, {x.nbytes / 1e9:.1f} GB: {seconds:.1f} s, process peak {peak / 1e9:.2f} GB")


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


if __name__ == "__main__":
    beyond_memory()  # First, because a process's peak never falls.
    few_large_images()
    many_small_images()
