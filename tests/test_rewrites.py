"""Fused chains against the same graphs unfused, and the tag `lcn` against Theano's operations."""

import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import op_names, variable
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import lcn
from lcn.settings import Activation

ACTIVATIONS = {
    "tanh": lambda T, x: T.tanh(x),
    "abs": lambda T, x: lcn.RectifyLayer(x).output,
    "nnet.relu": lambda T, x: T.nnet.relu(x) if hasattr(T, "nnet") else 0.5 * (x + abs(x)),
    "maximum": lambda T, x: T.maximum(x, 0),
    "maximum, zero first": lambda T, x: T.maximum(0.0, x),
    "switch": lambda T, x: T.switch(x > 0, x, 0),
    "where": lambda T, x: T.where(x < 0, 0, x),
    "product": lambda T, x: x * (x > 0),
}


def norm(x):
    return lcn.NormLayer(x, 3).output


def pool(x):
    return lcn.PoolLayer(x, 3, stride=2).output


def kernels_in(function):
    names = (name.partition("{")[0].partition("(")[0] for name in op_names(function))
    return sorted(name.removeprefix("lcn.") for name in names if name.startswith("lcn."))


def assert_agree(function, other, *inputs, tolerance=1e-9):
    for result, wanted in zip(function(*inputs), other(*inputs), strict=True):
        assert result.shape == wanted.shape and result.dtype == wanted.dtype
        assert_allclose(result, wanted, atol=tolerance * (1 + abs(wanted).max()))


@pytest.fixture(scope="module")
def fused(library):
    """Compiles a graph, and checks it against the unfused one on maps with exact zeros."""
    maps = np.random.default_rng(0).standard_normal((2, 3, 9, 10))
    maps[:, :, ::2, ::3] = 0
    mode = library.compile.Mode(linker="py", optimizer="fast_run")

    def compile_and_check(x, outputs, **options):
        # Theano compiles even the fused elementwise operations that its Python linker runs.
        modes = mode.excluding("fusion"), mode.excluding("fusion", "lcn_chains")
        function, unfused = (library.function([x], outputs, mode=m, **options) for m in modes)
        assert not {"Chained", "ChainGradient"} & set(kernels_in(unfused))
        assert_agree(function, unfused, maps.astype(x.dtype), tolerance=1e3 * np.finfo(x.dtype).eps)
        return function

    return compile_and_check


def with_gradient(library, x, y):
    return [y, library.grad(None, x, known_grads={y: y})]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_a_whole_stage_is_two_nodes(library, fused, name, dtype):
    x = variable(library, dtype)
    y = pool(norm(ACTIVATIONS[name](library.tensor, x)))
    function = fused(x, with_gradient(library, x, y))
    assert kernels_in(function) == ["ChainGradient", "Chained"]
    assert all(name.startswith("lcn") or "Cast" in name for name in op_names(function))
    if name == "nnet.relu":
        assert function.maker.fgraph.toposort()[1].op.node.settings[0] == Activation("relu", 0.5)


@pytest.mark.parametrize("steps", [(abs, norm), (abs, pool), (norm, pool)])
def test_any_two_steps_fuse(library, fused, steps):
    x = variable(library, "float64")
    function = fused(x, with_gradient(library, x, steps[1](steps[0](x))))
    assert kernels_in(function) == ["ChainGradient", "Chained"] and len(op_names(function)) == 2


def test_results_between_the_steps_stay_right(library, fused):
    x = variable(library, "float64")
    active = library.tensor.tanh(x)
    normalized = norm(active)
    y = pool(normalized)
    cost = (y**2).sum()
    assert kernels_in(fused(x, [y, active])) == ["Chained", "Tanh"]
    assert kernels_in(fused(x, [y, normalized])) == ["Chained", "Pool"]
    assert "ChainGradient" not in kernels_in(fused(x, library.grad(cost, [x, active, normalized])))
    assert kernels_in(fused(x, [y], givens={normalized: x})) == ["Pool"]
    assert kernels_in(fused(x, [y, normalized.shape])) == ["Chained"]
    for extra in x, active, normalized:
        fused(x, [library.grad(cost + (extra**3).sum(), x)])


def test_a_normalization_with_a_mask_is_left_alone(library):
    x, mask = variable(library), variable(library, "bool")
    y = pool(norm(x).owner.op(abs(x), mask))
    mode = library.compile.Mode(linker="py", optimizer="fast_run").excluding("fusion")
    function = library.function([x, mask], with_gradient(library, x, y), mode=mode)
    assert kernels_in(function) == ["Normalize", "NormalizeGradient", "Pool", "Unpool"]


def test_look_alikes_are_left_alone(library, fused):
    T, x = library.tensor, variable(library, "float64")
    alike = T.maximum(x, 0.1), T.switch(x > 0, x, 1), T.switch(x < 0, x, 0), 0.4 * (x + abs(x))
    outputs = [value for a in alike for value in with_gradient(library, x, norm(a))]
    assert set(kernels_in(fused(x, outputs))) == {"Normalize", "NormalizeGradient"}

    # A gradient that is scaled on its way is not the activation's derivative.
    y = norm(library.gradient.grad_scale(T.tanh(x), 3.0))
    assert "ChainGradient" not in kernels_in(fused(x, with_gradient(library, x, y)))


def test_tanh_runs_once_on_the_kernel_but_only_beside_our_layers(library, fused):
    T, x = library.tensor, variable(library, "float64")
    bank = lcn.FilterBankLayer(x, (4, 3, 2, 2), connections=2, rng=0)
    pooled = pool(norm(lcn.RectifyLayer(bank.output).output))
    y = T.tanh(lcn.DenseLayer(pooled, 48, 5, rng=0).output)
    function = fused(x, [y, *library.grad((y**2).sum(), bank.params)])
    assert [kernels_in(function).count(name) for name in ("Tanh", "Squash", "Chained")] == [1] * 3
    assert kernels_in(fused(x, [pooled])) == ["Chained", "FilterBank"]
    assert not any("tanh" in name.lower() for name in op_names(function) if "lcn" not in name)
    assert kernels_in(fused(x, [T.tanh(2 * x), norm(x)])) == ["Normalize"]


def test_gradients_that_are_taken_one_by_one_share_their_work(library, fused):
    x = variable(library, "float64")
    conv = lcn.ConvLayer(x, (4, 3, 2, 2), rng=0)
    cost = (pool(norm(abs(conv.output))) ** 2).sum()
    function = fused(x, [library.grad(cost, param) for param in conv.params])
    expected = ["BiasGradient", "ChainGradient", "Chained", "Convolve", "FilterGradient"]
    assert kernels_in(function) == expected


def test_theano_runs_no_kernel_for_a_shape_alone(theano):
    x = variable(theano)
    conv = lcn.ConvLayer(x, (4, 3, 2, 3), border_mode="full", stride=(1, 2))
    function = theano.function([x], pool(norm(abs(conv.output))).shape, mode=theano.Mode("py"))
    assert not kernels_in(function)
    assert function(np.ones((2, 3, 9, 12), "float32")).tolist() == [2, 4, 4, 3]


def tagged_and_not(theano, inputs, outputs):
    mode = theano.compile.get_default_mode()
    tagged, own = (theano.function(inputs, outputs, mode=m) for m in (mode.including("lcn"), mode))
    return tagged, own


@pytest.mark.parametrize(
    ("border_mode", "stride", "flip"),
    [
        ("valid", (1, 1), True),
        ("half", (2, 3), False),
        ("full", (1, 2), True),
        ((2, 1), (4, 1), False),
    ],
)
def test_the_tag_convolves_as_theano_does(theano, border_mode, stride, flip):
    T = theano.tensor
    x, W, b = T.dtensor4(), T.dtensor4(), T.dvector()
    y = T.nnet.conv2d(x, W, border_mode=border_mode, subsample=stride, filter_flip=flip)
    y += b.dimshuffle("x", 0, "x", "x")
    tagged, own = tagged_and_not(
        theano, [x, W, b], [y, *T.grad(None, [x, W, b], known_grads={y: y})]
    )
    assert kernels_in(tagged) == ["BiasGradient", "Convolve", "FilterGradient", "InputGradient"]
    assert not kernels_in(own)

    @settings(max_examples=25)
    @given(st.integers(1, 3), *[st.integers(1, 37)] * 2, *[st.integers(1, 11)] * 4)
    def check(samples, in_maps, out_maps, height, width, rows, columns):
        images = samples, in_maps, rows + height - 1, columns + width - 1
        shapes = images, (out_maps, in_maps, height, width), out_maps
        assert_agree(tagged, own, *map(np.random.default_rng(0).standard_normal, shapes))

    check()
    with pytest.raises(ValueError, match="take 2 maps"):
        tagged(np.ones((1, 3, 5, 5)), np.ones((4, 2, 3, 3)), np.ones(4))
    with pytest.raises(ValueError, match="bias"):
        tagged(np.ones((1, 2, 5, 5)), np.ones((4, 2, 3, 3)), np.ones(3))


def test_the_tag_pools_as_theano_does_ties_included(theano):
    from theano.tensor.signal.pool import pool_2d

    x, outputs = variable(theano, "float64"), []
    for mode in "max", "average_exc_pad":
        for shape, stride in ((2, 2), None), ((3, 4), (2, 1)), ((1, 2), (3, 3)):
            outputs += with_gradient(theano, x, pool_2d(x, shape, True, stride, mode=mode))
    tagged, own = tagged_and_not(theano, [x], outputs)
    assert kernels_in(tagged) == ["Pool"] * 6 + ["Unpool"] * 6

    @settings(max_examples=25)
    @given(st.integers(1, 3), st.integers(1, 37), st.integers(3, 20), st.integers(4, 20))
    def check(samples, maps, rows, columns):
        levels = np.random.default_rng(0).integers(3, size=(samples, maps, rows, columns))
        assert_agree(tagged, own, levels.astype("float64"))

    check()


def test_the_tag_joins_a_script_into_chains(theano, rng):
    from theano.tensor.signal.pool import pool_2d

    T, x = theano.tensor, variable(theano, "float64")
    W, V = (theano.shared(rng.standard_normal(shape) / 4) for shape in [(4, 2, 3, 3), (36, 5)])
    maps = T.nnet.conv2d(x, W, input_shape=(None, 2, 8, 8), filter_shape=(4, 2, 3, 3))
    y = T.tanh(T.dot(pool_2d(norm(T.nnet.relu(maps)), (2, 2), True).flatten(2), V))
    tagged, own = tagged_and_not(theano, [x], [y, *(T.grad((y**2).sum(), p) for p in (W, V))])
    expected = ["ChainGradient", "Chained", "Convolve", "FilterGradient", *["Product"] * 3, "Tanh"]
    assert kernels_in(tagged) == expected
    assert_agree(tagged, own, rng.standard_normal((3, 2, 8, 8)))


def test_the_tag_leaves_alone_what_the_kernels_do_not_cover(theano):
    from theano.tensor.signal.pool import MaxPoolGrad, pool_2d

    T, x, sizes = theano.tensor, variable(theano), theano.tensor.ivector()
    outputs = [
        T.nnet.conv2d(x, x, filter_dilation=(2, 1)),
        T.nnet.conv2d(x, x, num_groups=2),
        T.nnet.conv2d(x, x.dimshuffle(0, "x", "x", 1, 2, 3), unshared=True),
        T.nnet.conv2d(x, x, border_mode=((0, 1), 1)),
        pool_2d(x, (2, 2), ignore_border=False),
        pool_2d(x, (2, 2), True, pad=(1, 1)),
        pool_2d(x, (2, 2), True, mode="sum"),
        pool_2d(x, sizes, True),
        pool_2d(x[0], (2, 2), True),
        pool_2d(x.astype("int32"), (2, 2), True),
        MaxPoolGrad(True)(x, x[:, :, ::2, ::2], x[:, :, ::2, ::2], (2, 2)),
        T.dot(x[0, 0], x[0, 0].astype("float64")),
        T.dot(x[0, 0], x[0, 0, 0]),
        T.dot(x[0, 0], x[0, 0]),
    ]
    graph = theano.gof.FunctionGraph([x, sizes], outputs)
    theano.compile.optdb.query("+lcn").optimize(graph)
    adopted = [str(node.op) for node in graph.toposort() if str(node.op).startswith("lcn")]
    assert adopted == [str(graph.outputs[-1].owner.op)]


def test_the_tag_works_as_a_flag(theano):
    script = """
import lcn
theano = lcn.load_backend("theano")
a = theano.tensor.fmatrix()
theano.printing.debugprint(theano.function([a], a.dot(a)))
"""
    flags = os.environ["THEANO_FLAGS"] + ",optimizer_including=lcn"
    environment = os.environ | {"THEANO_FLAGS": flags}
    assert b"lcn.Product" in subprocess.check_output(
        [sys.executable, "-c", script], env=environment
    )


@pytest.mark.device
def test_nothing_is_fused_or_adopted_on_a_device(library, device):
    if device == "cpu":
        pytest.skip("needs --device")
    T, x = library.tensor, variable(library)
    rows = lcn.PoolLayer(T.tanh(x), 2).output[0, 0]
    mode = library.compile.get_default_mode().including("lcn")
    function = library.function([x], T.dot(rows, rows), mode=mode)
    assert kernels_in(function) == ([] if library.__name__ == "theano" else ["Pool"])
    assert_allclose(function(np.ones((1, 1, 4, 4), "float32")), 2 * np.tanh(1) ** 2, rtol=1e-5)
