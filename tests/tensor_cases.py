"""What the tests of PyTorch and JAX share."""

import numpy as np
import pytest
import reference
from helpers import METHODS

import lcn

SHAPE = (2, 3, 6, 7)
MASK = np.random.default_rng(2).random((2, 1, 6, 7)) > 0.2

# Every method, and every option that changes which operations a formula needs.
CASES = {method: (method, {}, SHAPE) for method in METHODS} | {
    "zero": ("lcn", dict(kernel_shape=(3, 5), border="zero", floor=None, epsilon=0.5), SHAPE),
    "reflect": ("lcn", dict(window=(1, 3, 1), border="reflect"), SHAPE),
    "signals": ("divisive", dict(axes=2, border="mirror"), (2, 3, 4)),
    "volumes": ("lcn", dict(kernel_shape=3, axes=(2, 3, 4), border="nearest"), (2, 1, 3, 4, 5)),
    "mask": ("standardize", dict(kernel_shape=(1, 3), mask=MASK), SHAPE),
    "mean": ("mean", dict(kernel_shape=3), SHAPE),
    "deviation": ("deviation", dict(kernel_shape=3), SHAPE),
}
each_case = pytest.mark.parametrize(("method", "options", "shape"), CASES.values(), ids=CASES)


def normalizer(method, **options):
    if method in ("mean", "deviation"):
        return lambda x: lcn.local_moments(x, **options)[method == "deviation"]
    return lambda x: lcn.normalize(x, method, **options)


def expected(method, x, **options):
    """The reference, whose window spans every axis after the maps."""
    options.pop("axes", None)
    return reference.normalize(method, x, **options)


def differences(method, x, u, v, **options):
    """The reference's derivative along u, and that one's along v."""

    def slope(a, step):
        ahead, behind = (expected(method, a + sign * step * u, **options) for sign in (1, -1))
        return (ahead - behind) / (2 * step)

    return slope(x, 1e-6), (slope(x + 1e-5 * v, 1e-5) - slope(x - 1e-5 * v, 1e-5)) / 2e-5


def spy_on_kernels(monkeypatch, note=lambda name, x: name):
    """A list that gets an entry for each call of a fused kernel."""
    calls, run = [], lcn.kernels.run

    def spy(settings, out, x, g, mask):
        calls.append(note("normalize" if g is None else "normalize_gradient", x))
        return run(settings, out, x, g, mask)

    monkeypatch.setattr(lcn.kernels, "run", spy)
    return calls


def fitted_transformers(rng):
    """With a batch that they fit. Each is affine, and symmetric in its linear part."""
    from lcn.preprocessing import ZCA, MeanSubtraction

    batch = rng.standard_normal((9, *SHAPE[1:]), "float32")
    return [transformer.fit(batch[2:]) for transformer in (ZCA(), MeanSubtraction())], batch[:2]
