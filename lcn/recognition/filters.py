"""Gabor filters, and a picture of any filter bank."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn import checks


def gabor_filters(count: int = 64, size: int = 9) -> NDArray[np.float32]:
    """(count, 1, size, size) filters with zero mean, as long as random ones are on average.

    They run through eight orientations, then even and odd phase, then wavelengths from 3 pixels
    to ``size``.

    Examples
    --------
    >>> recognition.gabor_filters(16, 7).shape
    (16, 1, 7, 7)
    """
    count, size = checks.integer("count", count), checks.integer("size", size, minimum=3)
    number = np.arange(count).reshape(-1, 1, 1, 1)
    angle, phase = number % 8 * np.pi / 8, number // 8 % 2 * np.pi / 2
    wavelength = np.geomspace(3, size, math.ceil(count / 16))[number // 16]
    row, column = np.indices((size, size)) - (size - 1) / 2
    envelope = np.exp(-(row**2 + column**2) / (2 * (size / 4) ** 2))
    wave = np.cos(2 * np.pi * (column * np.cos(angle) + row * np.sin(angle)) / wavelength + phase)
    filters = envelope * (wave - (envelope * wave).sum(axis=(2, 3), keepdims=True) / envelope.sum())
    lengths = np.linalg.norm(filters, axis=(2, 3), keepdims=True)
    return np.asarray(filters / lengths / math.sqrt(3), np.float32)


def filter_picture(filters: Any, columns: int = 16, zoom: int = 4) -> NDArray[np.uint8]:
    """A grey image of every plane of (..., rows, columns) filters, each at full contrast.

    Examples
    --------
    >>> recognition.filter_picture([[-1, 1]], columns=1, zoom=1)[1]
    array([255,   0, 255, 255], dtype=uint8)
    """
    planes = np.reshape(filters, (-1, *np.shape(filters)[-2:]))
    peaks = abs(planes).max(axis=(1, 2), keepdims=True)
    tiles = np.round(127.5 + 127.5 * planes / np.where(peaks > 0, peaks, 1)).astype(np.uint8)
    tiles = tiles.repeat(zoom, axis=1).repeat(zoom, axis=2)
    tiles = np.pad(tiles, [(0, -len(tiles) % columns), (1, 1), (1, 1)], constant_values=255)
    grid = tiles.reshape(-1, columns, *tiles.shape[1:]).swapaxes(1, 2)
    return grid.reshape(-1, columns * tiles.shape[2])
