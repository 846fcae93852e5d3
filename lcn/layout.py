"""Decides what each axis of an input holds, brings it to a back end's form, and the result back.

That form is (samples, maps, one to three window axes), with four axes for LRN and GCN.
"""

import functools
from operator import mul
from typing import Any, Literal, NamedTuple, NoReturn

from lcn import checks
from lcn.backends.base import Backend, Shape
from lcn.formulas import Tensor

# The first two are the windowed methods.
Kind = Literal["each map", "across maps", "lrn", "gcn"]
Axes = tuple[int, ...]


class Layout(NamedTuple):
    # The input's axes that are joined into each axis of the batch. An empty group adds an axis.
    groups: tuple[Axes, ...]
    # For each window axis of the batch, its place in the user's `axes`.
    window_order: Axes
    # What follows from the groups. Each is None where it would do nothing.
    order: Axes | None
    add_axes: tuple[Any, ...] | None
    drop_axes: tuple[Any, ...] | None
    joins: bool

    @classmethod
    def of(cls, *groups: Axes, window_order: Axes = ()) -> "Layout":
        order, grows = sum(groups, ()), not all(groups)
        return cls(
            groups,
            window_order,
            None if order == tuple(sorted(order)) else order,
            tuple(slice(None) if group else None for group in groups) if grows else None,
            tuple(slice(None) if group else 0 for group in groups) if grows else None,
            any(len(group) > 1 for group in groups),
        )

    def to_batch(self, backend: Backend, x: Tensor) -> Tensor:
        moved = x if self.order is None else backend.transpose(x, self.order)
        if not self.joins:
            return moved if self.add_axes is None else moved[self.add_axes]
        sizes = _sizes(backend, x)
        shape = [functools.reduce(mul, [sizes[i] for i in group] or [1]) for group in self.groups]
        for axis, group in enumerate(self.groups):
            # In PyTensor's JAX mode, a product of unknown sizes would not stay concrete.
            if backend.symbolic and len(group) > 1 and not isinstance(shape[axis], int):
                shape[axis] = -1
                break
        return moved.reshape(shape)

    def from_batch(self, backend: Backend, y: Tensor, x: Tensor) -> Tensor:
        if self.joins:
            sizes = _sizes(backend, x)
            y = y.reshape([sizes[i] for i in self.order or range(x.ndim)])
        elif self.drop_axes is not None:
            y = y[self.drop_axes]
        if self.order is None:
            return y
        return backend.transpose(y, tuple(map(self.order.index, range(x.ndim))))

    def mask_to_batch(self, backend: Backend, mask: Tensor, x: Tensor) -> Tensor:
        shape, wanted = backend.static_shape(mask), backend.static_shape(x)
        pairs = zip(reversed(shape), reversed(wanted), strict=False)
        if mask.ndim > x.ndim or any(a not in (1, b, None) and b is not None for a, b in pairs):
            raise ValueError(
                f"mask has shape {shape}, which does not broadcast to the input's {wanted}. "
                "Their last axes are matched: for channels-last images, pass mask[..., None]."
            )
        if missing := x.ndim - mask.ndim:
            mask, shape = (
                mask[(None,) * missing + (slice(None),) * mask.ndim],
                (1,) * missing + shape,
            )
        varying = (group for group in self.groups if any(shape[i] != 1 for i in group))
        if any(shape[i] == 1 != wanted[i] for group in varying for i in group):
            mask = mask | (mask & (x > 0))  # The same mask in the shape of x, in any library.
        return self.to_batch(backend, mask)


def _sizes(backend: Backend, x: Tensor) -> list[Any]:
    return [x.shape[i] if size is None else size for i, size in enumerate(backend.static_shape(x))]


class _Input(NamedTuple):
    shape: Shape
    symbolic: bool

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __str__(self) -> str:
        known = any(size is not None for size in self.shape)
        return f"shape {self.shape}" if known else f"{self.ndim} axes"

    def position(self, name: str, axis: int) -> int:
        if not -self.ndim <= axis < self.ndim:
            raise ValueError(f"{name} is {axis}, which does not fit an input with {self}.")
        return axis % self.ndim

    def others(self, *axes: int | None) -> Axes:
        return tuple(i for i in range(self.ndim) if i not in axes)

    def looks_channels_last(self) -> bool:
        rows, columns, last = self.shape[-3:]
        if last is None:
            return False
        if rows is None or columns is None:
            return rows is columns and last in (3, 4)
        # Inside a network, feature maps often shrink to a few pixels.
        small = 8 if self.symbolic else 4
        return min(rows, columns) > (small if last <= 4 else 4 * last) and last > 0

    def maps_first(self) -> int | None:
        """The axis of the maps when the user names none."""
        if self.ndim < 3:
            return None
        axis = int(self.ndim > 3)
        if self.looks_channels_last():
            raise ValueError(
                f"An input with {self} looks channels-last, but maps come first by default. Pass "
                f"channel_axis=-1 if the last axis holds the channels, or channel_axis={axis} if "
                "it holds the columns."
            )
        return axis

    def refuse(self, why: str, *readings: tuple[Axes, str], also: str = "") -> NoReturn:
        choices = (f"axes={axes if axes[1:] else axes[0]} for {name}" for axes, name in readings)
        raise ValueError(f"An input with {self} {why}. Pass {', or '.join(choices)}{also}.")


def _checked_channel_axis(channel_axis: Any) -> int | None:
    return None if channel_axis is None else checks.integer("channel_axis", channel_axis, None)


def channel_position(x: Tensor, channel_axis: Any, symbolic: bool) -> int | None:
    """The axis that holds the maps, counted from the front; None for a single map."""
    given, axis = _Input(tuple(x.shape), symbolic), _checked_channel_axis(channel_axis)
    return given.maps_first() if axis is None else given.position("channel_axis", axis)


def _default_channel(x: _Input, kind: Kind) -> int | None:
    if x.ndim > 5:
        raise ValueError(f"An input with {x} has no usual layout. Pass channel_axis.")
    channel = x.maps_first()
    if x.ndim == 3 and kind != "each map":
        # Theano cannot add an axis unless the index names all the others.
        raise ValueError(
            f"An input with {x} could be one image or a grey batch, and this method mixes maps. "
            f"Pass channel_axis=0 for one image, or x[:, None{', :, :' * x.symbolic}] for a grey "
            "batch."
        )
    return channel


def _default_axes(x: _Input, kind: Kind, channel: int | None) -> tuple[Axes, int | None]:
    """The axes of the window and of the maps, where the user has not named the first."""
    if x.ndim > 5 or (x.ndim == 5 and kind != "gcn"):
        rest = x.others(1 if channel is None else channel)
        also = ", with channel_axis=1" * (kind == "across maps" and channel is None)
        readings = (rest[-2:], "frames"), (rest[-3:], "volumes")
        x.refuse("could hold frames or volumes", *readings, also=also)
    if channel is None:
        if x.ndim == 2 and kind == "gcn":
            readings = ((0, 1), "one image"), ((1,), "samples")
            x.refuse("could be one image or a batch of flattened samples", *readings)
        channel = _default_channel(x, kind)
    elif x.ndim < 3:
        raise ValueError(
            f"channel_axis does not fit an input with {x}: a single map has none. Leave it out, "
            "or name the axis of a signal with axes."
        )
    rest = x.others(channel)
    if channel not in (None, int(x.ndim > 3), x.ndim - 1):
        why = f"and channel_axis={channel} is neither maps-first nor channels-last"
        if x.ndim == 3:
            x.refuse(why, (rest[1:], "(samples, maps, time)"), (rest, "one image"))
        x.refuse(
            why,
            (rest[:-1], "samples on the last axis, as in cuda-convnet"),
            (rest[1:], f"samples on axis {rest[0]}"),
            *[(rest, "one volume")] * (x.ndim == 4),
        )
    return (rest[1:] if x.ndim > 3 else rest), channel


def _named_axes(x: _Input, kind: Kind, axes: Axes, channel: int | None) -> Axes:
    found = tuple(x.position("An entry of axes", axis) for axis in axes)
    if not 1 <= len(set(found)) == len(found) <= 3:
        raise ValueError(f"axes must name one, two or three different axes; got {axes}.")
    if channel in found:
        raise ValueError(
            f"axes={axes} includes the channel_axis. Name only the axes that the window slides "
            "along; across_maps=True makes it span the maps too."
        )
    if kind == "across maps" and channel is None and x.others(*found):
        raise ValueError(
            f"This method mixes maps, so with axes it also needs channel_axis: one of "
            f"{x.others(*found)} for an input with {x}. If each sample has a single map, add an "
            "axis for it."
        )
    return found


@functools.lru_cache(maxsize=256)
def _layout(x: _Input, kind: Kind, axes: Axes | None, channel_axis: int | None) -> Layout:
    if not x.ndim:
        raise ValueError("The input x must have at least one axis; got a single number.")
    channel = None if channel_axis is None else x.position("channel_axis", channel_axis)
    if kind == "lrn":
        channel = _default_channel(x, kind) if channel is None else channel
        rest = x.others(channel)
        # What follows the maps is positions. So is an image before them.
        last = channel is None or channel == x.ndim - 1
        samples = rest[:-2] if last else rest[:channel]
        positions = rest[len(samples) :]
        return Layout.of(samples, x.others(*rest), positions[:-1], positions[-1:])

    if axes is None:
        axes, channel = _default_axes(x, kind, channel)
    else:
        axes = _named_axes(x, kind, axes, channel)
    if kind == "gcn":  # The order of the axes within a sample is nothing to it.
        samples = x.others(*axes, channel)
        sample = x.others(*samples)
        return Layout.of(samples, sample[:-2], sample[-2:-1], sample[-1:])
    # Independent maps are samples like any other, so the nearest axis serves and saves a copy.
    maps = x.others(*axes)[-1:] if kind == "each map" or channel is None else (channel,)
    return Layout.of(
        x.others(*axes, *maps),
        maps,
        *((axis,) for axis in sorted(axes)),
        window_order=tuple(map(axes.index, sorted(axes))),
    )


def layout_of(backend: Backend, x: Tensor, kind: Kind, axes: Any, channel_axis: Any) -> Layout:
    if axes is not None:
        axes = tuple(checks.integer("axes", axis, None) for axis in checks.one_or_many(axes))
    given = _Input(backend.static_shape(x), backend.symbolic)
    return _layout(given, kind, axes, _checked_channel_axis(channel_axis))
