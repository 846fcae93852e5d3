import numpy as np
import pytest
import reference

import lcn

METHODS = list(lcn.METHODS)
WINDOWED = [method for method in METHODS if method not in ("lrn", "gcn")]

# Every method with its defaults, and every option at least once.
CASES = [(method, {}) for method in METHODS] + [
    ("lcn", dict(kernel_shape=(3, 5), sigma=1.0, border="renormalize", floor=None, threshold=0.5)),
    ("subtractive", dict(kernel_shape=3, across_maps=True, border="renormalize")),
    ("divisive", dict(kernel_shape=(1, 3), across_maps=True, border="renormalize")),
    ("standardize", dict(kernel_shape=3, across_maps=True, border="renormalize")),
    ("lrn", dict(size=3, alpha=0.3, beta=0.6, k=1.0)),
    ("gcn", dict(scale=3.0, bias=2.0)),
]
each_case = pytest.mark.parametrize(
    ("method", "options"), CASES, ids=[method + "+" * bool(options) for method, options in CASES]
)


def variable(library, dtype="float32", ndim=4):
    return library.tensor.TensorType(dtype, (False,) * ndim)("x")


def op_names(function):
    return [str(node.op) for node in function.maker.fgraph.toposort()]


def kernel_gradient(method, x, g, **options):
    """The fused backward kernel, which only graphs reach through the public interface."""
    seen = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lcn.kernels, "normalize", lambda settings, a, _: seen.append(settings) or a)
        lcn.normalize(x, method, channel_axis=1, **options)
    return lcn.kernels.normalize_gradient(*seen, x, g)


def assert_is_gradient(gradient, method, x, weights, rtol=1e-5, **options):
    direction = np.random.default_rng(1).standard_normal(x.shape)
    expected = reference.slope(method, x, weights, direction, **options)
    scale = np.linalg.norm(gradient) + 1e-3 * np.linalg.norm(weights)
    assert abs((gradient * direction).sum() - expected) <= rtol * scale


def awkward_maps():
    """All-zero, constant and half-zero samples."""
    x = np.zeros((3, 2, 24, 24), "float32")
    x[1] = 7.3
    x[2, :, :, 12:] = np.random.default_rng(0).standard_normal((2, 24, 12))
    return x
