import numpy as np
import pytest
import reference

import lcn
from lcn.backends import numpy

METHODS = list(lcn.METHODS)
WINDOWED = [method for method in METHODS if method not in ("lrn", "gcn")]
MOMENTS = ["mean", "deviation"]
BORDERS = ["renormalize", "zero", "reflect", "mirror", "nearest"]

# Every method with its defaults, and every option at least once.
CASES = [(method, {}) for method in METHODS] + [
    ("lcn", dict(kernel_shape=(3, 5), sigma=1.0, border="zero", floor=None, threshold=0.5)),
    ("subtractive", dict(kernel_shape=3, across_maps=True)),
    ("divisive", dict(kernel_shape=(1, 3), across_maps=True, border="zero")),
    ("standardize", dict(kernel_shape=3, across_maps=True, border="zero")),
    ("lrn", dict(size=3, alpha=0.3, beta=0.6, k=1.0)),
    ("gcn", dict(scale=3.0, bias=2.0)),
]
# With a mask, on (samples, samples, maps, *axes). Some windows exceed their maps.
WINDOW_CASES = [
    ("lcn", dict(kernel_shape=11, border="reflect", epsilon=0.5), (2, 2, 2, 4)),
    ("standardize", dict(window=[1, 3, 1], across_maps=True, border="zero"), (1, 2, 3, 4, 5)),
    ("mean", dict(kernel_shape=(3, 1, 5), border="nearest"), (2, 1, 1, 3, 2, 4)),
]
each_case = pytest.mark.parametrize(
    ("method", "options"), CASES, ids=[method + "+" * bool(options) for method, options in CASES]
)


def normalize(x, method, **options):
    """`lcn.normalize`, with the local moments as two more methods."""
    if method in MOMENTS:
        return lcn.local_moments(x, **options)[MOMENTS.index(method)]
    return lcn.normalize(x, method, **options)


def variable(library, dtype="float32", ndim=4):
    return library.tensor.TensorType(dtype, (False,) * ndim)("x")


def op_names(function):
    """Ours without the settings that they print."""
    names = [str(node.op) for node in function.maker.fgraph.toposort()]
    return [name.partition("{")[0] if name.startswith("lcn.") else name for name in names]


def kernel_gradient(method, x, g, **options):
    """The fused backward kernel, which only graphs reach through the public interface."""
    seen = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(numpy, "normalize", lambda *a, fused: seen.extend(a) or a[1])
        axes = {} if method in ("lrn", "gcn") else dict(axes=tuple(range(2, x.ndim)))
        normalize(x, method, **{"channel_axis": 1, **axes, **options})
    settings, mask = seen[-4], seen[-1]
    if method == "mean":
        settings = seen[0]
    return lcn.kernels.normalize_gradient(settings, x, g, mask)


def assert_is_gradient(gradient, method, x, weights, rtol=1e-5, **options):
    direction = np.random.default_rng(1).standard_normal(x.shape)
    expected = reference.slope(method, x, weights, direction, **options)
    scale = np.linalg.norm(gradient) + 1e-3 * np.linalg.norm(weights)
    assert abs((gradient * direction).sum() - expected) <= rtol * scale


def masked_function(library, method, options, shape, fused, mode=None, dtype="float64"):
    """A function of (x, g, mask) for a result and its gradient, an x with holes, and a g."""
    x, g, mask = (variable(library, kind, len(shape)) for kind in (dtype, dtype, "bool"))
    layout = dict(axes=range(3, len(shape)), channel_axis=2)
    y = normalize(x, method, mask=mask, fused=fused, **layout, **options)
    outputs = [y, library.grad(None, x, known_grads={y: g})]
    values, weights = np.random.default_rng(0).standard_normal((2, *shape), dtype)
    values[values < -0.5] = np.nan
    return library.function([x, g, mask], outputs, mode=mode), values, weights


def assert_masked_results(y, gradient, method, options, x, g, tolerance):
    y, gradient, x, g = (np.reshape(a, (-1, *x.shape[2:])) for a in (y, gradient, x, g))
    valid = np.isfinite(x)
    assert abs(y - reference.normalize(method, x, mask=valid, **options)).max() < tolerance
    assert not gradient[~valid].any()
    assert_is_gradient(gradient, method, x, g, rtol=tolerance, mask=valid, **options)


def awkward_maps():
    """All-zero, constant and half-zero samples."""
    x = np.zeros((3, 2, 24, 24), "float32")
    x[1] = 7.3
    x[2, :, :, 12:] = np.random.default_rng(0).standard_normal((2, 24, 12))
    return x
