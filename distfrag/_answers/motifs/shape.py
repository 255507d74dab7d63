"""A motif as the search holds it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from distfrag._answers.motifs.kernels.places import PHASES

Box = tuple[slice, slice]

TOLERANCE = 0.05  # Of its variance: what an occurrence may differ from a motif by, beside the usual scatter.
MARGIN = 4  # Of context round a support, which steadies the anchors near its rim.
_FLAW = 0.25  # Of a figure's greatest contrast with its ground.


def softened(differences: np.ndarray) -> np.ndarray:
    """Return the size of differences (..., channel, y, x) after a blur, which cancels ragged edges."""
    rows = 2 * differences
    rows[..., 1:, :] += differences[..., :-1, :]
    rows[..., :-1, :] += differences[..., 1:, :]
    blurred = 2 * rows
    blurred[..., 1:] += rows[..., :-1]
    blurred[..., :-1] += rows[..., 1:]
    sizes = (
        abs(blurred[..., 0, :, :]) if blurred.shape[-3] == 1 else np.sqrt(np.square(blurred).mean(axis=-3))
    )
    return np.asarray(sizes / 16)


def slopes(content: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes of (..., y, x) down and across. They are zero on its border."""
    down, across = np.zeros_like(content), np.zeros_like(content)
    down[..., 1:-1, :] = (content[..., 2:, :] - content[..., :-2, :]) / 2
    across[..., 1:-1] = (content[..., 2:] - content[..., :-2]) / 2
    return down, across


def box_of(mask: np.ndarray, margin: int = 0) -> Box:
    """Return the box round a mask that is not empty, with as much of a margin as there is room for."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return (
        slice(max(int(rows[0]) - margin, 0), min(int(rows[-1]) + 1 + margin, mask.shape[0])),
        slice(max(int(columns[0]) - margin, 0), min(int(columns[-1]) + 1 + margin, mask.shape[1])),
    )


def overlap_at(top: int, left: int, size: Sequence[int], image: Sequence[int]) -> tuple[Box, Box]:
    """Return the pixels that a box at this corner shares with an image: in the image, and in the box."""
    y, x = max(top, 0), max(left, 0)
    bottom, right = max(min(top + size[0], image[0]), y), max(min(left + size[1], image[1]), x)
    return np.s_[y:bottom, x:right], np.s_[y - top : bottom - top, x - left : right - left]


@dataclass(frozen=True, eq=False)
class Shape:
    """A content (channel, y, x) on a canvas, in the sample's units.

    Attributes
    ----------
    support
        The pixels that are the motif's.
    checked
        Those that a place is judged by: the support, and the flat ground just round it.
    scatter
        The mean squared error of a typical member.
    ground
        The colour (channel, 1, 1) of the flat ground that it lies on, if it is a *figure*.
    rate, price
        The nats that a whole occurrence saves, and that its place costs.
    """

    content: np.ndarray
    support: np.ndarray
    checked: np.ndarray
    scatter: float
    ground: np.ndarray | None
    rate: float
    price: float

    @cached_property
    def box(self) -> Box:
        """The support's box on the canvas. Its corner is an occurrence's place."""
        return box_of(self.support)

    @cached_property
    def size(self) -> tuple[int, ...]:
        return tuple(each.stop - each.start for each in self.box)

    @cached_property
    def contrast(self) -> float:
        return float(self.content[:, self.checked].var(axis=1).mean())

    @property
    def is_figure(self) -> bool:
        return self.ground is not None

    @cached_property
    def on_ground(self) -> np.ndarray:
        """The checked pixels of the content, on the ground or else on NaN."""
        return np.where(self.checked, self.content, np.nan if self.ground is None else self.ground)

    @property
    def relief(self) -> np.ndarray:
        """How far a figure stands out from its ground. It is NaN for other motifs."""
        return self.on_ground - (np.nan if self.ground is None else self.ground)

    @property
    def ink(self) -> np.ndarray:
        """The size of a figure's relief on its support, and zero round it."""
        return np.asarray(np.sqrt(np.square(self.relief).mean(axis=0)) * self.support)

    @cached_property
    def centre(self) -> np.ndarray:
        """The row and column of a figure's centre of ink, on the canvas."""
        return np.array(ndimage.center_of_mass(self.ink))

    @cached_property
    def flaw(self) -> float:
        """The blurred difference, at any one pixel, that tells another figure from this one."""
        if self.ground is None:
            return math.inf
        relief = softened(self.relief)
        return _FLAW * float(relief.max()) + math.sqrt(self.scatter) / 2

    @cached_property
    def steepness(self) -> np.ndarray:
        """The squared slope at each pixel."""
        down, across = slopes(self.content)
        return np.asarray((down * down + across * across).mean(axis=0))

    @cached_property
    def detail(self) -> np.ndarray:
        """Each pixel's share of the support's slopes."""
        detail = (np.sqrt(self.steepness) + np.float32(1e-3)) * self.support
        return np.asarray(detail / detail.sum())

    def is_loose(self, noise: float) -> bool:
        """Say whether the members only resemble each other. The outlines of figures may be ragged."""
        return self.scatter > 2 * (noise**2 + (1 + 2.5 * self.is_figure) * TOLERANCE * self.contrast)

    def enlarged(self, factor: int) -> "Shape":
        """Return the support's box alone, with each pixel made a square."""
        content, support = (
            each[..., *self.box].repeat(factor, -2).repeat(factor, -1)
            for each in (self.content, self.support)
        )
        return replace(self, content=content, support=support, checked=support)

    def moved(self, down: int, across: int) -> np.ndarray:
        """Return the content, moved by some phases."""
        slope_down, slope_across = slopes(self.content)
        return np.asarray(self.content - down / PHASES * slope_down - across / PHASES * slope_across)


class Form(NamedTuple):
    """A further shape by which a motif is found, and where the motif lies from it, in the images' pixels."""

    shape: Shape
    motif: int
    down: int
    across: int


_NUMBERS = ("scatter", "rate", "price")
_PLANES = {"content": np.float32, "support": bool, "checked": bool}


def sizes_of(shapes: Sequence[Shape]) -> np.ndarray:
    return np.array([shape.size for shape in shapes], np.int64).reshape(-1, 2)


def grounds_of(shapes: Sequence[Shape]) -> np.ndarray:
    """Return the channels of each shape's ground, end to end, with NaN for none."""
    grounds = [
        np.full(len(each.content), np.nan) if each.ground is None else each.ground.ravel() for each in shapes
    ]
    return np.concatenate([[], *grounds], dtype=np.float32)


def pack_shapes(shapes: Sequence[Shape]) -> dict[str, np.ndarray]:
    arrays = {name: np.array([getattr(each, name) for each in shapes], np.float64) for name in _NUMBERS}
    for name, dtype in _PLANES.items():
        arrays[name] = np.concatenate([np.empty(0, dtype), *(getattr(each, name).ravel() for each in shapes)])
    return {
        **arrays,
        "ground": grounds_of(shapes),
        "canvas": np.array([each.content.shape for each in shapes], np.int64).reshape(-1, 3),
    }


def unpack_shapes(arrays: Mapping[str, np.ndarray]) -> list[Shape]:
    shapes, start = [], 0
    for number, (n_channels, height, width) in enumerate(arrays["canvas"].tolist()):
        stop = start + height * width
        content = arrays["content"][n_channels * start : n_channels * stop].reshape(-1, height, width)
        support, checked = (
            arrays[name][start:stop].reshape(height, width) for name in ("support", "checked")
        )
        ground = arrays["ground"].reshape(-1, n_channels, 1, 1)[number]
        numbers = {name: float(arrays[name][number]) for name in _NUMBERS}
        shapes.append(
            Shape(content, support, checked, ground=None if np.isnan(ground).any() else ground, **numbers)
        )
        start = stop
    return shapes
