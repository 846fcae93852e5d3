"""The filter bank layer."""

import numpy as np
import pytest
import scipy.signal
from helpers import variable
from numpy.testing import assert_allclose, assert_array_equal

import lcn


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
