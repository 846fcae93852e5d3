"""The definitions, in float64 and tap by tap. Shares no code with the package."""

import numpy as np


def window(kernel_shape, sigma):
    rows, columns = np.broadcast_to(kernel_shape, 2)
    p, q = np.mgrid[-(rows // 2) : rows // 2 + 1, -(columns // 2) : columns // 2 + 1]
    weights = np.exp(-(p**2 + q**2) / (2 * sigma**2))
    return weights / weights.sum()


def window_mean(term, x, kernel_shape, sigma, border, across_maps):
    """The weighted mean of term(neighbour) around each pixel."""
    weights = window(kernel_shape, sigma)
    padding = [(0, 0), (0, 0), *[(size // 2, size // 2) for size in weights.shape]]
    padded = np.pad(x, padding)
    counts = np.pad(np.ones(x.shape), padding, constant_values=float(border == "zero"))
    total = weight_sum = 0
    for (p, q), weight in np.ndenumerate(weights):
        there = np.s_[:, :, p : p + x.shape[2], q : q + x.shape[3]]
        total = total + weight * counts[there] * term(padded[there])
        weight_sum = weight_sum + weight * counts[there]
    mean = total / weight_sum
    return mean.mean(axis=1, keepdims=True) if across_maps else mean


def divide(v, s, threshold, floor):
    if floor == "mean":
        s = np.maximum(s, s.mean(axis=(2, 3), keepdims=True))
    return v / np.maximum(s, threshold)


def subtractive(x, kernel_shape=9, sigma=2.0, border="zero", across_maps=False):
    x = np.asarray(x, np.float64)
    return x - window_mean(lambda a: a, x, kernel_shape, sigma, border, across_maps)


def divisive(
    x, kernel_shape=9, threshold=1e-4, sigma=2.0, border="zero", floor="mean", across_maps=False
):
    x = np.asarray(x, np.float64)
    s = np.sqrt(window_mean(np.square, x, kernel_shape, sigma, border, across_maps))
    return divide(x, s, threshold, floor)


def lcn(x, kernel_shape=9, threshold=1e-4, floor="mean", **options):
    v = subtractive(x, kernel_shape, **options)
    return divisive(v, kernel_shape, threshold, floor=floor, **options)


def jarrett(x, sigma=1.591, **options):
    return lcn(x, sigma=sigma, across_maps=True, **options)


def centred_and_deviation(x, *window_options):
    x = np.asarray(x, np.float64)
    mean = window_mean(lambda a: a, x, *window_options)
    return x - mean, np.sqrt(window_mean(lambda a: (a - mean) ** 2, x, *window_options))


def standardize(
    x, kernel_shape=9, threshold=1e-4, sigma=2.0, border="zero", floor="mean", across_maps=False
):
    v, s = centred_and_deviation(x, kernel_shape, sigma, border, across_maps)
    return divide(v, s, threshold, floor)


def pinto(x, kernel_shape=3, threshold=1.0, sigma=np.inf, border="zero"):
    v, s = centred_and_deviation(x, kernel_shape, sigma, border, True)
    count = x.shape[1] * window(kernel_shape, sigma).size
    return v / np.maximum(np.sqrt(count) * s, threshold)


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
