"""Divisive normalization with weights that are learned from data."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg
from numpy.typing import NDArray

from lcn import checks
from lcn.backends import backend_for, graph_backend_for, numpy
from lcn.formulas import Tensor
from lcn.kernels import convolution
from lcn.preprocessing.base import ImageTransformer, is_dask, maps_axis, training_set
from lcn.settings import Convolution
from lcn.statistics import blocks
from lcn.windows import KernelShape, odd_size

Array = NDArray[Any]

# As a share of a map's mean square. Flat regions would drive an unbounded bias to zero, and with a
# smaller one the inverse of a float32 photograph keeps fewer than four digits.
_SMALLEST_BIAS = 3e-3


def _as_convolution(weights: Array) -> Convolution:
    """What sums the neighbours of each pixel under (..., rows, columns) weights."""
    rows, columns = weights.shape[-2:]
    return Convolution((1, 1), (rows // 2, columns // 2), flip=False)


def _variances(squares: Array, bias: float, weights: Array) -> Array:
    """``b + Σ c · x²`` for (samples, 1, rows, columns)."""
    return convolution.forward(_as_convolution(weights), squares, weights[None, None]) + bias


def _sums_of_squares(batch: Array) -> Array:
    return sum(
        (np.square(part, dtype=np.float64).sum(axis=(0, 2, 3)) for part in blocks(batch)),
        np.zeros(batch.shape[1]),
    )


def _losses_and_gradients(batch: Array, scales: Array, biases: Array, weights: Array) -> Array:
    """A row for each map: the sum of ``log v + x² / v``, and its gradients for b and c."""
    sums = np.zeros((len(scales), 2 + weights[0].size))
    for m, row in enumerate(sums):
        settings, filters = _as_convolution(weights), weights[m, None, None]
        for part in blocks(batch[:, m, None]):
            squares = np.square(np.divide(part, scales[m], dtype=np.float64, order="C"))
            variances = _variances(squares, biases[m], weights[m])
            ratios = squares / variances
            slopes = (1 - ratios) / variances
            row[:2] += np.log(variances).sum() + ratios.sum(), slopes.sum()
            row[2:] += convolution.filter_gradient(settings, squares, filters, slopes).ravel()
    return sums


def _most_likely(X: Tensor, shape: tuple[int, int]) -> tuple[Array, Array]:
    """The biases and weights for (samples, maps, rows, columns)."""
    total, maps = backend_for(X).sum_over_samples, X.shape[1]
    pixels = X.size // maps
    mean_squares = total(_sums_of_squares, X) / pixels
    if not np.isfinite(mean_squares).all():
        raise ValueError("X contains NaN or infinity.")
    scales = np.sqrt(np.where(mean_squares > 0, mean_squares, 1))

    # A row for each map: log b, in units of its mean square, and then c.
    def unpacked(values: Array) -> tuple[Array, Array]:
        rows = values.reshape(maps, -1)
        return np.exp(rows[:, 0]), rows[:, 1:].reshape(maps, *shape)

    def loss_and_gradient(values: Array) -> tuple[float, Array]:
        biases, weights = unpacked(values)
        options = {"scales": scales, "biases": biases, "weights": weights}
        means = total(functools.partial(_losses_and_gradients, **options), X) / pixels
        means[:, 1] *= biases
        return means[:, 0].sum(), means[:, 1:].ravel()

    taps = shape[0] * shape[1]
    neighbours = np.arange(taps) != taps // 2
    start = np.r_[np.log(0.01), neighbours / (taps - 1)]
    lowest = np.r_[np.log(_SMALLEST_BIAS), np.zeros(taps)]
    highest = np.r_[np.log(1 / _SMALLEST_BIAS), np.where(neighbours, np.inf, 0)]
    found = scipy.optimize.minimize(
        loss_and_gradient,
        np.tile(start, maps),
        jac=True,
        method="L-BFGS-B",
        bounds=np.tile(np.c_[lowest, highest], (maps, 1)),
        options={"ftol": 1e-7 / maps, "maxcor": 30},
    )
    biases, weights = unpacked(found.x)
    return biases * scales**2, weights


def _normalize_map(x: Array, bias: float, weights: Array) -> Array:
    return np.asarray(x / np.sqrt(_variances(x * x, bias, weights)))


def _restore_map(y: Array, bias: float, weights: Array) -> Array:
    """With ``x² = y² · v``, the variances solve the sparse system ``v = b + C (y² · v)``."""
    rows, columns = y.shape[2:]
    top, left = np.array(weights.shape) // 2
    C = scipy.sparse.csc_matrix((rows * columns, rows * columns))
    for (i, j), weight in np.ndenumerate(weights):
        if weight and abs(i - top) < rows and abs(j - left) < columns:
            down, across = scipy.sparse.eye(rows, k=i - top), scipy.sparse.eye(columns, k=j - left)
            C += weight * scipy.sparse.kron(down, across, "csc")
    x = np.empty_like(y)
    for plane, restored in zip(y, x, strict=True):
        system = scipy.sparse.identity(plane.size) - C.multiply(plane.reshape(1, -1) ** 2)
        try:
            # A system that has a positive solution is an M-matrix, which needs no pivoting.
            factors = scipy.sparse.linalg.splu(
                system.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}
            )
            variances = factors.solve(np.full(plane.size, bias))
        except RuntimeError:  # It is singular.
            variances = np.array(np.nan)
        if not (np.isfinite(variances) & (variances > 0)).all():
            raise ValueError(
                "No input gives this X: neighbouring values are too large to have divided each "
                "other. inverse_transform takes what transform returned."
            )
        restored[...] = plane * np.sqrt(variances).reshape(plane.shape)
    return x


def _each_map(batch: Array, function: Callable[..., Array], biases: Array, weights: Array) -> Array:
    """In float64: the inverse magnifies rounding, and squares leave float32's range."""
    out = np.empty_like(batch)
    for m in range(batch.shape[1]):
        for part, result in zip(blocks(batch[:, m, None]), blocks(out[:, m, None]), strict=True):
            result[...] = function(part.astype(np.float64, order="C"), biases[m], weights[m])
    return out


class DivisiveNormalization(ImageTransformer):
    """Divide each pixel by the deviation that its neighbours predict: ``x / √(b + Σ c_j · x_j²)``.

    After Lyu and Simoncelli 2008. The sum runs over a window of the pixel's own map, without the
    pixel itself and with zeros outside. `fit` finds each map's ``b > 0`` and ``c ≥ 0`` by maximum
    likelihood, with each pixel a zero-mean Gaussian of that variance. So the images must already be
    centred or band-pass, as after ``Normalizer("subtractive")``. Later ones may have any size.

    Parameters
    ----------
    kernel_shape : int or (int, int)
        The window's odd size, or its odd (rows, columns).
    channel_axis : int, optional
        The axis of a 4-D batch that holds the maps. A 3-D batch is grey.

    Attributes
    ----------
    biases_ : (maps,) array
        Each map's ``b``: at least 0.003 of its mean square.
    weights_ : (maps, rows, columns) array
        Each map's ``c``, laid out as the neighbours are. The centre is 0.
    """

    def __init__(self, kernel_shape: KernelShape = 5, *, channel_axis: int | None = None) -> None:
        self.kernel_shape = kernel_shape
        self.channel_axis = channel_axis

    def fit(self, X: Any, y: Any = None) -> "DivisiveNormalization":
        """Fit to a NumPy or Dask batch, which is read some dozens of times."""
        rows, columns = checks.pair("kernel_shape", self.kernel_shape)
        shape = odd_size("kernel_shape", rows), odd_size("kernel_shape", columns)
        if shape == (1, 1):
            raise ValueError("kernel_shape=1 leaves a pixel no neighbours. Use 3 or more.")
        X = training_set(X)
        axis = maps_axis(X, self.channel_axis, "DivisiveNormalization")
        maps_first = X[:, None] if axis is None else np.moveaxis(X, axis, 1)
        self.biases_, self.weights_ = _most_likely(maps_first, shape)
        self.sample_shape_ = tuple(X.shape[i] if i == axis else None for i in range(1, X.ndim))
        return self

    def _with_maps_first(self, function: Callable[[Tensor], Tensor], X: Tensor) -> Tensor:
        if X.ndim == 3:
            return function(X[:, None, :, :])[:, 0]
        axis = 1 + self.sample_shape_.index(len(self.biases_))
        order = [0, axis, *(i for i in (1, 2, 3) if i != axis)]
        return function(X.transpose(order)).transpose([order.index(i) for i in range(4)])

    def _on_arrays(self, function: Callable[..., Array], X: Tensor, takes: str) -> Tensor:
        if backend_for(X) is not numpy.BACKEND and not is_dask(X):
            raise TypeError(f"DivisiveNormalization's {takes}; got {type(X).__name__}.")
        on_chunk = functools.partial(
            _each_map, function=function, biases=self.biases_, weights=self.weights_
        )
        return self._with_maps_first(functools.partial(backend_for(X).map_samples, on_chunk), X)

    def _in_graph(self, x: Tensor) -> Tensor:
        backend = graph_backend_for(x, "DivisiveNormalization")
        diagonal = np.eye(len(self.weights_))[:, :, None, None] * self.weights_
        settings = _as_convolution(diagonal)._replace(flip=True)  # As ConvLayer has it.
        filters = diagonal[..., ::-1, ::-1].astype(x.dtype, order="C")
        # In units of √b, so that the squares stay in range whatever the scale of the images.
        x = x * (self.biases_**-0.5).astype(x.dtype).reshape(1, -1, 1, 1)
        sums = backend.convolve(x * x, backend.as_tensor(filters), filters.shape, settings)
        return x / backend.xp.sqrt(1 + sums)

    def transform(self, X: Any) -> Tensor:
        """Normalize a batch, or a symbolic variable."""
        X = self._floats(X)
        if backend_for(X).symbolic:
            return self._with_maps_first(self._in_graph, X)
        takes = "transform takes a NumPy or Dask array, or a Theano or PyTensor variable"
        return self._on_arrays(_normalize_map, X, takes)

    def inverse_transform(self, X: Any) -> Tensor:
        """Recover a NumPy or Dask batch, by solving a sparse linear system for each map."""
        takes = "inverse_transform takes a NumPy or Dask array"
        return self._on_arrays(_restore_map, self._floats(X), takes)
