"""The pooling layer."""

from typing import Literal

from lcn import checks
from lcn.backends.nodes import Pool
from lcn.formulas import Tensor
from lcn.layers.parameters import feature_maps
from lcn.settings import Pooling


class PoolLayer:
    """The maximum or the mean over pools of each map. Leftover edges are dropped.

    Parameters
    ----------
    input : Theano or PyTensor variable
        (samples, maps, rows, columns).
    pool_shape : int or (int, int)
    stride : int or (int, int), optional
        By default ``pool_shape``. A smaller one makes the pools overlap.
    mode : {"max", "mean"}
    fused : bool
        False gives Theano's ``pool_2d`` instead of lcn's kernel. PyTensor has only lcn's.

    Attributes
    ----------
    input, output : variables
    params : list
        Empty: there is nothing to train.
    """

    def __init__(
        self,
        input: Tensor,
        pool_shape: int | tuple[int, int],
        *,
        stride: int | tuple[int, int] | None = None,
        mode: Literal["max", "mean"] = "max",
        fused: bool = True,
    ) -> None:
        backend, x = feature_maps(input, "PoolLayer")
        shape = checks.pair("pool_shape", pool_shape)
        steps = shape if stride is None else checks.pair("stride", stride)
        checks.choice("mode", mode, ("max", "mean"))
        node = Pool(Pooling(shape, steps, mode))
        self.input = input
        self.output = (
            backend.run(node, x) if checks.flag("fused", fused) else node.plain(backend, x)
        )
        self.params: list[Tensor] = []
