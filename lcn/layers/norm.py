"""The normalization layer."""

from typing import Any

from lcn.formulas import Tensor
from lcn.functional import normalize
from lcn.options import classic_options
from lcn.windows import KernelShape


class NormLayer:
    """A normalization between convolution and pooling; by default, local contrast normalization.

    Its defaults are the classic recipe, to the letter. Unlike the functions, it has
    ``border="zero"``, and keeps the method's sigma at any ``kernel_shape``.

    Parameters
    ----------
    input : Theano or PyTensor variable
        (samples, maps, rows, columns).
    kernel_shape : int, or one for each axis of the window, optional
        The window's odd size. By default the method's own: 9 for ``"lcn"``.
    threshold : float, optional
        The smallest divisor. By default the method's own: 1e-4 for ``"lcn"``.
    method : str
        A key of `METHODS`.
    **options
        Further arguments of the method's function, such as `local_contrast_norm`.

    Attributes
    ----------
    input, output : variables of the same shape
    params : list
        Empty: there is nothing to train.
    """

    def __init__(
        self,
        input: Tensor,
        kernel_shape: KernelShape | None = None,
        threshold: float | None = None,
        method: str = "lcn",
        **options: Any,
    ) -> None:
        if kernel_shape is not None:
            options["kernel_shape"] = kernel_shape
        if threshold is not None:
            options["threshold"] = threshold
        self.input = input
        self.output = normalize(input, method, **classic_options(method, options))
        self.params: list[Tensor] = []
