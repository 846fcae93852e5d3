"""The definitions, in float64 and tap by tap. Shares no code with the package.

``x`` is (samples, maps, *axes), and a window spans all of those axes. The windowed methods take
``kernel_shape``, ``sigma``, ``window``, ``border`` and ``mask``, and where they fit, ``threshold``,
``floor``, ``epsilon`` and ``across_maps``. "mean" and "deviation" are the local moments.
"""

import functools

import numpy as np

PADDING = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge"}


def window(kernel_shape, sigma, axes=2):
    sizes, sigmas = np.broadcast_to(kernel_shape, axes), np.broadcast_to(sigma, axes)
    offsets = np.meshgrid(*[np.arange(size) - size // 2 for size in sizes], indexing="ij")
    weights = np.exp(-sum(p**2 / (2 * s**2) for p, s in zip(offsets, sigmas, strict=True)))
    return weights / weights.sum()


def chosen_weights(axes, kernel_shape, sigma, lines, default):
    if lines is not None:
        lines = lines if np.ndim(lines[0]) else [lines] * axes
        weights = functools.reduce(np.multiply.outer, [np.asarray(a, float) for a in lines])
        return weights / weights.sum()
    sigmas = np.broadcast_to(default[1] if sigma is None else sigma, axes)
    if kernel_shape is None:
        needed = [1 if s == np.inf else 2 * int(np.ceil(2 * s)) + 1 for s in sigmas]
        kernel_shape = np.maximum(needed, default[0])
    return window(kernel_shape, sigmas, axes)


class Neighbourhood:
    def __init__(
        self,
        x,
        kernel_shape=None,
        sigma=None,
        window=None,
        border="renormalize",
        across_maps=False,
        mask=None,
        default=(9, 2.0),
    ):
        self.valid = np.broadcast_to(True if mask is None else mask, np.shape(x))
        self.x = self.kept(np.asarray(x, np.float64))
        self.weights = chosen_weights(self.x.ndim - 2, kernel_shape, sigma, window, default)
        self.border, self.maps = border, (1,) if across_maps else ()

    def kept(self, a):
        return np.where(self.valid, a, 0)

    def padded(self, a, outside):
        widths = [(0, 0), (0, 0), *[(size // 2, size // 2) for size in self.weights.shape]]
        if self.border in PADDING:
            return np.pad(a, widths, PADDING[self.border])
        return np.pad(a, widths, constant_values=outside)

    def mean(self, a, term=lambda neighbour: neighbour):
        """The weighted mean of term(neighbour) over the valid neighbours of each pixel."""
        values, counts = self.padded(a, 0), self.padded(self.valid, self.border == "zero")
        total = weight_sum = 0
        for offsets, weight in np.ndenumerate(self.weights):
            there = (..., *[slice(p, p + n) for p, n in zip(offsets, a.shape[2:], strict=True)])
            total = total + weight * np.where(counts[there], term(values[there]), 0)
            weight_sum = weight_sum + weight * counts[there]
        return ratio(total, weight_sum, self.maps)

    def moments(self):
        mean = self.mean(self.x)
        return mean, np.sqrt(self.mean(self.x, lambda a: (a - mean) ** 2))

    def divide(self, v, s, threshold, floor, epsilon):
        if floor == "mean":  # Across maps, all the valid pixels of a sample share one c.
            s = np.maximum(s, ratio(self.kept(s), self.valid, (*self.maps, *range(2, v.ndim))))
        return self.kept(v / (np.maximum(s, threshold) + epsilon))


def ratio(total, weights, axes):
    total, weights = total.sum(axes, keepdims=True), weights.sum(axes, keepdims=True)
    return total / np.where(weights > 0, weights, 1)


def subtractive(x, kernel_shape=None, **options):
    near = Neighbourhood(x, kernel_shape, **options)
    return near.kept(near.x - near.mean(near.x))


def divisive(x, kernel_shape=None, threshold=1e-4, floor="mean", epsilon=0, **options):
    near = Neighbourhood(x, kernel_shape, **options)
    return near.divide(near.x, np.sqrt(near.mean(near.x, np.square)), threshold, floor, epsilon)


def lcn(x, kernel_shape=None, threshold=1e-4, floor="mean", epsilon=0, **options):
    v = subtractive(x, kernel_shape, **options)
    return divisive(v, kernel_shape, threshold, floor, epsilon, **options)


def jarrett(x, **options):
    return lcn(x, across_maps=True, default=(9, 1.591), **options)


def mean(x, kernel_shape=None, **options):
    near = Neighbourhood(x, kernel_shape, **options)
    return near.kept(near.mean(near.x))


def deviation(x, kernel_shape=None, **options):
    near = Neighbourhood(x, kernel_shape, **options)
    return near.kept(near.moments()[1])


def standardize(x, kernel_shape=None, threshold=1e-4, floor="mean", epsilon=0, **options):
    near = Neighbourhood(x, kernel_shape, **options)
    mean, s = near.moments()
    return near.divide(near.x - mean, s, threshold, floor, epsilon)


def pinto(x, kernel_shape=None, threshold=1.0, epsilon=0, **options):
    near = Neighbourhood(x, kernel_shape, across_maps=True, default=(3, np.inf), **options)
    mean, s = near.moments()
    length = np.sqrt(near.x.shape[1] * near.weights.size) * s
    return near.divide(near.x - mean, length, threshold, None, epsilon)


def lrn(x, size=5, alpha=1e-4, beta=0.75, k=2.0):
    x = np.asarray(x, np.float64)
    out = np.empty_like(x)
    for c in range(x.shape[1]):
        near = x[:, max(c - size // 2, 0) : c + size // 2 + 1]
        out[:, c] = x[:, c] / (k + alpha * (near**2).sum(axis=1)) ** beta
    return out


def gcn(x, threshold=1e-8, scale=1.0, bias=0.0):
    x = np.asarray(x, np.float64)
    out = np.empty_like(x)
    for n, sample in enumerate(x):
        v = sample - sample.mean()
        out[n] = scale * v / max(np.sqrt(bias + np.mean(v**2)), threshold)
    return out


def normalize(method, x, **options):
    return globals()[method](x, **options)


def slope(method, x, weights, direction, **options):
    """The derivative of sum(weights * output) along a direction, by central differences."""
    step = 1e-6 * direction
    ahead, behind = (normalize(method, x + sign * step, **options) for sign in (1, -1))
    return (weights * (ahead - behind)).sum() / 2e-6


def gdn(x, b, c, inverse):
    sums = np.einsum("ij,njrc->nirc", c, np.asarray(x, float) ** 2) + b[:, None, None]
    return x * sums ** (0.5 if inverse else -0.5)


def gdn_results(x, b, c, inverse, g):
    """The output, and the gradients of x, b and c."""
    power, y = 0.5 if inverse else -0.5, gdn(x, b, c, inverse)
    sums = np.einsum("ij,njrc->nirc", c, x**2) + b[:, None, None]
    to_sums = g * y * power / sums
    to_x = g * sums**power + 2 * x * np.einsum("ij,nirc->njrc", c, to_sums)
    return y, to_x, to_sums.sum(axis=(0, 2, 3)), np.einsum("nirc,njrc->ij", to_sums, x**2)
