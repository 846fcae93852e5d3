"""Joins an activation, a normalization and a pooling into one node, and their gradients too.

A step joins its neighbour only where nothing else uses the result between them.
"""

from lcn.backends import nodes
from lcn.backends.rewrites import activations
from lcn.backends.rewrites.editing import Editor, is_elementwise, is_float, node_of, op_name
from lcn.formulas import Tensor
from lcn.settings import Activation, Chain


def _step(value: Tensor, pooling: type, normalization: type, inputs: int) -> Chain | None:
    """A node of one of two kinds, as a chain of its own. One with a mask has a further input."""
    node = node_of(value)
    if node is None or node.converts_to or len(value.owner.inputs) != inputs or value.ndim != 4:
        return None
    if isinstance(node, pooling | normalization):
        pools = isinstance(node, pooling)
        return Chain(None, None, node.settings) if pools else Chain(None, node.settings, None)
    return None


def _forward_step(value: Tensor) -> Chain | None:
    return _step(value, nodes.Pool, nodes.Normalize, 1)


def _backward_step(value: Tensor) -> Chain | None:
    return _step(value, nodes.Unpool, nodes.NormalizeGradient, 2)


def _join_forward(editor: Editor, result: Tensor) -> None:
    chain = alone = _forward_step(result)
    if chain is None:
        return
    x, reader = result.owner.inputs[0], result
    before = _forward_step(x)
    if chain.pooling and before and before.normalization and editor.only_feeds(x, reader):
        chain = chain._replace(normalization=before.normalization)
        x, reader = x.owner.inputs[0], x
    if (applied := activations.recognise(x)) and editor.only_feeds(x, reader):
        chain, x = chain._replace(activation=Activation(applied.function)), applied.input
    if chain is not alone:
        editor.replace(result, editor.backend.run(nodes.Chained(chain), x))


def _join_backward(editor: Editor, result: Tensor) -> None:
    chain = alone = _backward_step(result)
    if chain is None:
        return
    x, g = result.owner.inputs
    after = _backward_step(g)
    if chain.normalization and after and after.pooling and editor.only_feeds(g, result):
        normalized, pooled_gradient = g.owner.inputs
        if _forward_step(normalized) == chain and normalized.owner.inputs[0] is x:
            chain, g = chain._replace(pooling=after.pooling), pooled_gradient
    if applied := activations.recognise(x):
        found = activations.find_derivative(editor, applied, result)
        if found and editor.only_feeds(result, found[1]):
            chain, x, result = chain._replace(activation=found[0]), applied.input, found[1]
    if chain is not alone:
        gradient = editor.backend.run(nodes.ChainGradient(chain), x, g)
        # A comparison's gradient is zeros of floatX, which may have widened the sum.
        editor.replace(result, gradient.astype(result.dtype))


def _join_filter_bank(editor: Editor, result: Tensor) -> None:
    if isinstance(node_of(result), nodes.Squash):
        sums, gain = result.owner.inputs
        node, operands = node_of(sums), sums.owner and sums.owner.inputs
        if (
            isinstance(node, nodes.Convolve)
            and len(operands) == 2
            and editor.users(sums) == [result]
        ):
            editor.replace(
                result, editor.backend.run(nodes.FilterBank(node.settings), *operands, gain)
            )


def _share_gdn_gain(editor: Editor, gain: Tensor) -> None:
    """Where a gradient needs the gain, the layer itself need not sum over the maps again."""
    if isinstance(node := node_of(gain), nodes.GDNGain):
        operands = gain.owner.inputs
        for user in editor.users(operands[1]):
            if user is None or node_of(user) != nodes.GDN(node.settings):
                continue
            if user.owner.inputs == operands:
                editor.replace(user, editor.backend.run(nodes.GDNFromGain(None), operands[0], gain))


def _speed_up_tanh(editor: Editor) -> None:
    """Of our nodes' results and for their inputs. A derivative then reads the node's result."""
    ours: set[Tensor] = set()
    for value in reversed(editor.values()):
        if node_of(value) or (is_elementwise(value) and not ours.isdisjoint(value.owner.inputs)):
            ours.add(value)
    for value in editor.values():
        if op_name(value) != "Tanh" or not is_elementwise(value) or not is_float(value):
            continue
        (x,) = value.owner.inputs
        feeds_ours = any(user is not None and node_of(user) for user in editor.users(value))
        if x.type == value.type and x.ndim >= 2 and (value in ours or feeds_ours):
            editor.replace(value, editor.backend.run(nodes.Tanh(None), x))


def fuse(editor: Editor) -> None:
    if not any(map(node_of, editor.values())):
        return
    # Gradients first: until they are joined, they use the results between the forward steps.
    for join in _join_backward, _join_forward, _join_filter_bank, _share_gdn_gain:
        for value in editor.values():
            if editor.holds(value):
                join(editor, value)
    _speed_up_tanh(editor)
