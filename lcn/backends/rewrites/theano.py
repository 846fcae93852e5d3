"""Registers the rewrites with Theano. The tag ``lcn`` moves its own operations to the kernels."""

from collections.abc import Callable
from typing import Any

import theano
import theano.tensor as T
from theano.tensor.nnet import abstract_conv
from theano.tensor.signal import pool

from lcn.backends import nodes
from lcn.backends.rewrites import chains
from lcn.backends.rewrites.editing import Editor, is_elementwise, is_float, node_of, op_name
from lcn.backends.theano import BACKEND, on_device
from lcn.formulas import Tensor
from lcn.settings import Convolution, Pooling


class TheanoEditor(Editor):
    def _readers(self, value: Tensor) -> list[Tensor | None]:
        return [None if apply == "output" else apply.outputs[0] for apply, _ in value.clients]

    def replace(self, old: Tensor, new: Tensor) -> None:
        super().replace(old, T.patternbroadcast(new, old.broadcastable))


def _convolution(op: Any) -> Convolution | None:
    if op.num_groups != 1 or op.unshared or tuple(op.filter_dilation) != (1, 1):
        return None
    padding: Any = op.border_mode
    if not isinstance(padding, str):
        sides = abstract_conv.border_mode_to_pad(padding, 2, None)
        if any(before != after for before, after in sides):
            return None
        padding = tuple(int(before) for before, _ in sides)
    return Convolution((int(op.subsample[0]), int(op.subsample[1])), padding, flip=op.filter_flip)


def _stand_in(like: Tensor, *shape: Tensor) -> Tensor:
    """An array of which a gradient's node uses only the shape."""
    return T.AllocEmpty(like.dtype)(*shape)


def _convolve(op: Any, x: Tensor, filters: Tensor) -> Tensor | None:
    settings = _convolution(op)
    return settings and BACKEND.run(nodes.Convolve(settings), x, filters)


def _input_gradient(op: Any, filters: Tensor, g: Tensor, plane: Tensor) -> Tensor | None:
    x, settings = _stand_in(g, g.shape[0], filters.shape[1], plane[0], plane[1]), _convolution(op)
    return settings and BACKEND.run(nodes.InputGradient(settings), x, filters, g)


def _filter_gradient(op: Any, x: Tensor, g: Tensor, plane: Tensor) -> Tensor | None:
    filters, settings = _stand_in(g, g.shape[1], x.shape[1], plane[0], plane[1]), _convolution(op)
    return settings and BACKEND.run(nodes.FilterGradient(settings), x, filters, g)


def _pooling(op: Any, x: Tensor, *window: Tensor) -> Pooling | None:
    if op.ndim != 2 or x.ndim != 4 or not op.ignore_border or op.mode == "sum":
        return None
    if not all(isinstance(sizes, T.Constant) for sizes in window):
        return None
    shape, stride, padding = (tuple(sizes.data.tolist()) for sizes in window)
    if any(padding) or min(*shape, *stride) < 1:
        return None
    return Pooling(shape, stride, "max" if op.mode == "max" else "mean", ties="all")


def _pool(op: Any, x: Tensor, *window: Tensor) -> Tensor | None:
    settings = _pooling(op, x, *window)
    return settings and BACKEND.run(nodes.Pool(settings), x)


def _unpool(op: Any, x: Tensor, g: Tensor, *window: Tensor) -> Tensor | None:
    settings = _pooling(op, x, *window)
    return settings and BACKEND.run(nodes.Unpool(settings), x, g)


def _unpool_maxima(op: Any, x: Tensor, maxima: Tensor, g: Tensor, *window: Tensor) -> Tensor | None:
    """The kernel finds the maxima anew, so these must be the true ones."""
    source = maxima.owner
    if source and source.op == pool.Pool(True, "max") and source.inputs == [x, *window]:
        return _unpool(op, x, g, *window)
    return None


def _dot(op: Any, a: Tensor, b: Tensor) -> Tensor | None:
    return BACKEND.run(nodes.Product(None), a, b) if a.ndim == b.ndim == 2 else None


# For each Op, its replacement and how many of its inputs are data rather than sizes.
_REPLACEMENTS: dict[type, tuple[Callable[..., Tensor | None], int]] = {
    abstract_conv.AbstractConv2d: (_convolve, 2),
    abstract_conv.AbstractConv2d_gradInputs: (_input_gradient, 2),
    abstract_conv.AbstractConv2d_gradWeights: (_filter_gradient, 2),
    pool.Pool: (_pool, 1),
    pool.AveragePoolGrad: (_unpool, 2),
    pool.MaxPoolGrad: (_unpool_maxima, 3),
    T.basic.Dot: (_dot, 2),
}


def _with_bias(editor: Editor, value: Tensor) -> Tensor | None:
    """A convolution plus one number for each map, or the gradient of those numbers."""
    op, operands = value.owner.op, value.owner.inputs
    if type(op) is T.elemwise.Sum and op.axis == (0, 2, 3) and value.dtype == operands[0].dtype:
        users = [user for user in editor.users(operands[0]) if user is not None]
        if any(isinstance(node_of(user), nodes.FilterGradient) for user in users):
            return BACKEND.run(nodes.BiasGradient(None), *operands)
    if is_elementwise(value) and op_name(value) == "Add" and len(operands) == 2:
        for sums, bias in operands, operands[::-1]:
            if (
                isinstance(node := node_of(sums), nodes.Convolve)
                and len(sums.owner.inputs) == 2
                and sums.type == value.type
                and bias.broadcastable == (True, False, True, True)
                and editor.users(sums) == [value]
            ):
                return BACKEND.run(node, *sums.owner.inputs, bias.dimshuffle(1))
    return None


def adopt_operations(editor: Editor) -> None:
    for value in editor.values():
        if type(op := value.owner.op) in _REPLACEMENTS and editor.holds(value):
            (replacement, count), operands = _REPLACEMENTS[type(op)], value.owner.inputs
            covered = is_float(value) and all(a.dtype == value.dtype for a in operands[:count])
            if covered and (new := replacement(op, *operands)) is not None:
                editor.replace(value, new)
    for value in editor.values():
        if editor.holds(value) and (new := _with_bias(editor, value)) is not None:
            editor.replace(value, new)


@T.opt.register_specialize
@T.opt.register_canonicalize
@theano.gof.local_optimizer([T.opt.Shape_i])
def lcn_size_without_computing(apply: Any) -> list[Tensor] | None:
    """Of a node that serves only its shape. Others keep checking theirs, with a clear error."""
    if not isinstance(apply.op, T.opt.Shape_i) or not (node := node_of(value := apply.inputs[0])):
        return None
    if TheanoEditor(BACKEND, apply.fgraph).users(value):
        return None
    shapes = [tuple(a.shape[axis] for axis in range(a.ndim)) for a in value.owner.inputs]
    return [node.output_shape(*shapes)[apply.op.i]]


def _register(name: str, rewrite: Callable[[Editor], None], position: float, *tags: str) -> None:
    @theano.gof.optimizer
    def on_cpu(graph: Any) -> None:
        if not on_device():
            rewrite(TheanoEditor(BACKEND, graph))

    theano.compile.optdb.register(name, on_cpu, position, *tags)


# After the first merge and the start of shape inference, and before any simplification.
_register("lcn_adopt_operations", adopt_operations, 0.2, "lcn")
_register("lcn_chains", chains.fuse, 0.3, "lcn", "fast_run")
