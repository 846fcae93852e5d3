"""Lets a computation read a Dask array twice, where Dask would keep all of it in between."""

from typing import Any

import dask.array as da
from dask import graph_manipulation
from dask.base import clone_key
from dask.blockwise import Blockwise
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from lcn.formulas import Tensor


class _Layer(MaterializedLayer):
    """Dask's own `clone` renames what a tuple refers to, but not what its newer `Task` does."""

    def clone(self, keys: set[Any], seed: Any, bind_to: Any = None) -> tuple[Any, bool]:
        tasks = {key: task for key, task in self.items() if hasattr(task, "dependencies")}
        others = MaterializedLayer({key: self[key] for key in self if key not in tasks})
        layer, bound = others.clone(keys, seed, bind_to)
        cloned = dict(layer)
        for key, task in tasks.items():
            renamed = {old: clone_key(old, seed) for old in task.dependencies if old in keys}
            task = task.substitute(renamed, key=clone_key(key, seed))
            if bind_to is not None and not renamed:
                task, bound = (graph_manipulation.chunks.bind, task, bind_to), True
            cloned[clone_key(key, seed)] = task
        return MaterializedLayer(cloned, annotations=self.annotations), bound


def anew(x: Tensor | None, after: Tensor | None = None) -> Tensor:
    """``x`` from tasks of its own, which start only when ``after`` has been computed."""
    if x is None:
        return None
    layers = {
        name: layer if isinstance(layer, Blockwise) else _Layer(dict(layer), layer.annotations)
        for name, layer in x.dask.layers.items()
    }
    same = da.Array(HighLevelGraph(layers, x.dask.dependencies), x.name, x.chunks, meta=x)
    # A seed, so that the same call gives the same graph.
    return graph_manipulation.bind(same, after, seed="lcn" if after is None else after.name)
