"""The filter bank against a dense convolution with the missing connections zeroed."""

import numpy as np
import pytest
import scipy.signal
from helpers import variable
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lcn
from lcn.backends.nodes import dense_filters
from lcn.kernels import convolution, elementary, filter_bank
from lcn.settings import Convolution, Table


def test_layer_matches_its_formula_and_passes_verify_grad(library, rng):
    table = [[0, 2], [1, 1], [2, 0]]
    x, W, gain = (rng.standard_normal(shape) / 2 for shape in [(2, 4, 6, 7), (3, 2, 3, 2), 3])

    def bank(x, W, gain):
        return lcn.FilterBankLayer(x, (3, 4, 3, 2), connections=table, W=W, gain=gain).output

    sums = np.zeros((2, 3, 4, 6))
    for n, j, k in np.ndindex(2, 3, 2):
        sums[n, j] += scipy.signal.convolve2d(x[n, table[j][k]], W[j, k], "valid")
    symbol = variable(library, "float64")
    result = lcn.RectifyLayer(bank(symbol, W, gain)).output.eval({symbol: x})
    assert_allclose(result, abs(gain[:, None, None] * np.tanh(sums)))
    library.gradient.verify_grad(bank, [x, W, gain], rng=np.random.RandomState(0), n_tests=1)


@settings(max_examples=40)
@given(*[st.integers(1, 11)] * 5, st.integers(1, 60), st.integers(1, 60))
def test_kernels_match_the_dense_ones(samples, in_maps, out_maps, height, width, rows, columns):
    rng = np.random.default_rng(0)
    table = rng.integers(in_maps, size=(out_maps, 3))
    sparse = Convolution((1, 1), (0, 0), Table(in_maps, tuple(map(tuple, table.tolist()))))
    dense = sparse._replace(table=None)
    x = rng.standard_normal((samples, in_maps, rows + height - 1, columns + width - 1))
    W = rng.standard_normal((out_maps, 3, height, width))
    g, full = rng.standard_normal((samples, out_maps, rows, columns)), dense_filters(sparse, W)

    assert_allclose(
        filter_bank.forward(sparse, x, W), convolution.forward(dense, x, full), atol=1e-9
    )
    expected = convolution.input_gradient(dense, x, full, g)
    assert_allclose(filter_bank.input_gradient(sparse, x, W, g), expected, atol=1e-9)
    expected = convolution.filter_gradient(dense, x, full, g)[np.arange(out_maps)[:, None], table]
    assert_allclose(filter_bank.filter_gradient(sparse, x, W, g), expected, atol=1e-9)


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-6), ("float64", 1e-14)])
def test_tanh(dtype, rtol):
    x = np.array([0, np.nan, np.inf, *np.geomspace(1e-12, 1e3, 1000)], dtype)
    x = np.concatenate([x, -x])
    assert_allclose(elementary.tanh(x), np.tanh(x), rtol=rtol)


def test_random_table(library):
    first, second = (
        lcn.FilterBankLayer(variable(library), (50, 8, 3, 3), connections=3, rng=0)
        for _ in range(2)
    )
    assert first.params == [first.W, first.gain] and first.W.get_value().shape == (50, 3, 3, 3)
    assert (np.diff(first.table) > 0).all() and set(first.table.flat) == set(range(8))
    assert_array_equal(first.table, second.table)


@pytest.mark.parametrize("connections", [0, 5, [[0], [4]], [[0], [-1]], [[0]], [0, 1]])
def test_bad_tables(library, connections):
    with pytest.raises(ValueError, match="connections"):
        lcn.FilterBankLayer(variable(library), (2, 4, 3, 3), connections=connections)
