"""An architecture and its parameters, which belong to neither graph library."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lcn import checks
from lcn.backends import graph_backend_for
from lcn.backends.base import float_type
from lcn.formulas import Tensor
from lcn.functional import METHODS
from lcn.layers.dense import DenseLayer, SoftmaxLayer
from lcn.layers.filter_bank import FilterBankLayer, RectifyLayer, random_filters, random_table
from lcn.layers.norm import NormLayer
from lcn.layers.parameters import glorot_uniform
from lcn.layers.pool import PoolLayer
from lcn.recognition.progress import bar
from lcn.windows import odd_size, positions

Array = NDArray[Any]

# Of the largest maps in one batch. Larger arrays leave the cache, and are paged in on every call.
_BATCH_BYTES = 20 << 20


@dataclass(frozen=True)
class Stage:
    """A filter bank, then any of rectification, normalization and pooling.

    Parameters
    ----------
    maps, filter_size : int
        The number of output maps, and the side of their filters.
    connections : int, optional
        How many input maps each output map reads. By default all.
    rectify : bool
    norm : str or None
        A method of `lcn.NormLayer`.
    norm_size : int, optional
        Its ``kernel_shape``, or the ``size`` of ``"lrn"``. ``"gcn"`` has neither.
    pool : {"mean", "max", None}
    pool_size, pool_stride : int
        The stride is by default the size.
    """

    maps: int
    filter_size: int
    connections: int | None = None
    rectify: bool = True
    norm: str | None = "jarrett"
    norm_size: int | None = None
    pool: Literal["mean", "max"] | None = "mean"
    pool_size: int = 2
    pool_stride: int | None = None

    def __post_init__(self) -> None:
        checks.choice("norm", self.norm, [*METHODS, None])
        checks.choice("pool", self.pool, ["mean", "max", None])
        object.__setattr__(self, "rectify", checks.flag("rectify", self.rectify))
        optional = [
            n for n in ("connections", "norm_size", "pool_stride") if vars(self)[n] is not None
        ]
        for name in "maps", "filter_size", "pool_size", *optional:
            object.__setattr__(self, name, checks.integer(name, getattr(self, name)))
        if self.norm_size:
            odd_size("norm_size", self.norm_size)
            if self.norm == "gcn":
                raise ValueError("norm='gcn' takes each sample whole, so leave norm_size out.")

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        plane = [positions("filter_size", size, self.filter_size, 1) for size in shape[1:]]
        if self.pool:
            stride = self.pool_stride or self.pool_size
            plane = [positions("pool_size", size, self.pool_size, stride) for size in plane]
        return self.maps, *plane


class Graph(NamedTuple):
    """A network on one symbolic input."""

    stages: list[Tensor]  # The output of each.
    classifier: SoftmaxLayer | None
    params: dict[str, Tensor]  # Shared variables, named as in `Network.parameters`.


class Network:
    """Any number of stages, then optionally rectified dense layers and a softmax layer.

    Parameters
    ----------
    input_shape : (int, int, int)
        An image's (maps, rows, columns).
    stages : sequence of Stage
    classes : int, optional
        Without it, the network only extracts features.
    hidden : sequence of int
        The widths of the dense layers before the softmax.
    seed : int
        Draws the tables and the first parameters.

    Attributes
    ----------
    parameters : dict of float32 arrays
        ``"stage0.W"``, ``"stage0.gain"``, ..., ``"dense0.W"``, ``"dense0.b"``, ...
    tables : list of arrays
        Each stage's connection table.
    shapes : list of tuples
        The shape of an image, and after each stage.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        stages: Sequence[Stage],
        classes: int | None = None,
        hidden: Sequence[int] = (),
        seed: int = 0,
    ) -> None:
        self._set_architecture(input_shape, stages, classes, hidden)
        self.tables: list[Array] = []
        rng, values = np.random.default_rng(seed), {}
        for i, stage in enumerate(self.stages):
            table = random_table(stage.maps, self.shapes[i][0], stage.connections, rng)
            values[f"stage{i}.W"] = random_filters((*table.shape, *[stage.filter_size] * 2), rng)
            values[f"stage{i}.gain"] = np.ones(stage.maps)
            self.tables.append(table)
        for i, shape in enumerate(pairwise(self.widths)):
            values[f"dense{i}.W"] = glorot_uniform(shape, rng)
            values[f"dense{i}.b"] = np.zeros(shape[1])
        self.parameters: dict[str, Array] = {n: a.astype("float32") for n, a in values.items()}

    def _set_architecture(
        self,
        input_shape: Sequence[int],
        stages: Sequence[Stage],
        classes: int | None,
        hidden: Sequence[int],
    ) -> None:
        if len(input_shape) != 3:
            raise ValueError(f"input_shape must be (maps, rows, columns); got {input_shape!r}.")
        if hidden and classes is None:
            raise ValueError("hidden layers lead to a classifier, so they need classes too.")
        self.stages = tuple(stages)
        self.classes = None if classes is None else checks.integer("classes", classes, minimum=2)
        self.hidden = tuple(checks.integer("hidden", width) for width in hidden)
        self.shapes = [tuple(checks.integer("input_shape", size) for size in input_shape)]
        for stage in self.stages:
            self.shapes.append(stage.output_shape(self.shapes[-1]))

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], **architecture: Any) -> "Network":
        # Nothing is drawn, so the memory follows the arrays and not what the architecture claims.
        network = cls.__new__(cls)
        network._set_architecture(**architecture)
        network.tables, network.parameters = [], {}

        def take(name: str, *shape: int, dtype: str = "float32") -> Array:
            if arrays[name].shape != shape:
                raise ValueError(f"{name} has shape {arrays[name].shape}, not {shape}")
            return arrays[name].astype(dtype)

        for i, stage in enumerate(network.stages):
            table = stage.maps, stage.connections or network.shapes[i][0]
            network.tables.append(take(f"stage{i}.table", *table, dtype="int64"))
            filters = *table, stage.filter_size, stage.filter_size
            network.parameters[f"stage{i}.W"] = take(f"stage{i}.W", *filters)
            network.parameters[f"stage{i}.gain"] = take(f"stage{i}.gain", stage.maps)
        for i, (n_in, n_out) in enumerate(pairwise(network.widths)):
            network.parameters[f"dense{i}.W"] = take(f"dense{i}.W", n_in, n_out)
            network.parameters[f"dense{i}.b"] = take(f"dense{i}.b", n_out)
        return network

    @property
    def widths(self) -> list[int]:
        """The number of features, then of the outputs of each dense layer."""
        return [math.prod(self.shapes[-1]), *self.hidden, *([self.classes] if self.classes else [])]

    def build(self, images: Tensor, masks: Sequence[Tensor] = ()) -> Graph:
        """Apply the network to a variable, on fresh shared copies of the parameters.

        ``masks`` multiply the flattened inputs of the dense layers, for dropout.
        """
        backend = graph_backend_for(images, "Network.build")
        x = backend.as_float(images)
        params = {
            name: backend.library.shared(np.array(value, x.dtype), name=name)
            for name, value in self.parameters.items()
        }
        outputs, classifier = [], None
        for i, stage in enumerate(self.stages):
            x = FilterBankLayer(
                x,
                (stage.maps, self.shapes[i][0], stage.filter_size, stage.filter_size),
                connections=self.tables[i],
                W=params[f"stage{i}.W"],
                gain=params[f"stage{i}.gain"],
            ).output
            if stage.rectify:
                x = RectifyLayer(x).output
            if stage.norm:
                name = "size" if stage.norm == "lrn" else "kernel_shape"
                options: dict[str, Any] = {name: stage.norm_size} if stage.norm_size else {}
                x = NormLayer(x, method=stage.norm, channel_axis=1, **options).output
            if stage.pool:
                size, stride = stage.pool_size, stage.pool_stride
                x = PoolLayer(x, size, stride=stride, mode=stage.pool, fused=True).output
            outputs.append(x)
        for i, (n_in, n_out) in enumerate(pairwise(self.widths)):
            if masks:
                shape = images.shape[0], n_in  # Sizes from one source stay concrete in JAX.
                x = x.reshape(shape) * masks[i].reshape(shape)
            weights = {"W": params[f"dense{i}.W"], "b": params[f"dense{i}.b"]}
            if i < len(self.hidden):
                x = DenseLayer(x, n_in, n_out, **weights).output
                x = backend.xp.where(x < 0, 0, x)
            else:
                classifier = SoftmaxLayer(x, n_in, n_out, **weights)
        return Graph(outputs, classifier, params)

    def checked_images(self, images: Any) -> Array:
        array = np.asarray(images)
        float_type(array.dtype)
        if array.shape[1:] != self.shapes[0] or len(array) == 0:
            raise ValueError(
                f"images must be one or more of shape {self.shapes[0]}; got shape {array.shape}."
            )
        return array

    def features(self, library: Any, images: Any, stage: int = -1, progress: bool = True) -> Array:
        """The output of a stage, by default the last. ``library`` comes from `lcn.load_backend`."""
        return self._run(library, images, lambda graph: graph.stages[stage], progress)

    def probabilities(self, library: Any, images: Any, progress: bool = True) -> Array:
        """(samples, classes), from the softmax layer."""
        if self.classes is None:
            raise ValueError("This network has no classifier: it was made without classes.")
        return self._run(library, images, lambda graph: graph.classifier.output, progress)

    def _run(
        self, library: Any, images: Any, select: Callable[[Any], Tensor], progress: bool
    ) -> Array:
        images, x = self.checked_images(images), library.tensor.ftensor4("images")
        function = library.function([x], select(self.build(x)))
        pairs = zip(self.stages, self.shapes, strict=False)
        largest = max((stage.maps * math.prod(shape[1:]) for stage, shape in pairs), default=1)
        batch = max(2, _BATCH_BYTES // (4 * largest))
        for start in bar(range(0, len(images), batch), "forward", progress):
            result = function(images[start : start + batch].astype("float32", copy=False))
            if start == 0:
                out = np.empty((len(images), *result.shape[1:]), "float32")
            out[start : start + batch] = result
        return out
