"""Finding a set of motifs in one image: propose places from anchors, check them, and let them compete."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distfrag._answers.motifs.kernels.anchors import LANES
from distfrag._answers.motifs.kernels.places import (
    CONTENT,
    LAYOUT,
    PHASES,
    Bank,
    Board,
    Picture,
    Study,
    claim,
    settle,
)
from distfrag._answers.motifs.searching.anchors import Anchors, as_picture, find_anchors, whole_vectors
from distfrag._answers.motifs.searching.keys import Keys, Proposer, choose_keys, place_names
from distfrag._answers.motifs.shape import TOLERANCE, Shape, box_of, grounds_of, slopes, softened
from distfrag._answers.motifs.units import Units
from distfrag._runtime.kernels.buffers import aligned_copy, aligned_empty

APART = 0.85  # Of its detail: what a figure that stands by itself shares with no other.
_LEAST_HIDDEN = 0.04


@dataclass(frozen=True)
class Found:
    """Places by the corners of their supports. `board` counts their rows from 1 at each pixel."""

    places: np.ndarray
    board: np.ndarray

    @cached_property
    def owners(self) -> np.ndarray:
        """The row of each pixel's place, or -1."""
        return np.subtract(self.board, 1, dtype=np.int32, casting="unsafe")


def _planes(shape: Shape) -> np.ndarray:
    box = box_of(shape.checked)
    pixel_limit = 9 * shape.scatter + TOLERANCE * shape.steepness
    channels = np.stack([shape.content, *slopes(shape.content)], axis=1).reshape(-1, *shape.support.shape)
    planes = np.concatenate([[shape.checked, shape.support, shape.detail, pixel_limit], channels])[:, *box]
    padded = np.zeros((*planes.shape[:2], whole_vectors(planes.shape[2])), np.float32)
    padded[:, :, : planes.shape[2]] = planes
    return padded


def _bank(shapes: Sequence[Shape], n_channels: int) -> Bank:
    planes, layouts, start = list(map(_planes, shapes)), np.zeros(len(shapes), LAYOUT), 0
    for layout, shape, each in zip(layouts, shapes, planes, strict=True):
        layout["start"], (layout["height"], layout["width"]) = start, each.shape[1:]
        layout["area"], layout["support_area"] = shape.checked.sum(), shape.support.sum()
        layout["scatter"], layout["distortion"] = 1.25 * shape.scatter, TOLERANCE
        layout["limit"] = (1 + shape.is_figure) * (layout["scatter"] + TOLERANCE * shape.contrast)
        layout["is_figure"], layout["rate"], layout["price"] = shape.is_figure, shape.rate, shape.price
        start += each.size
    values = aligned_copy(np.concatenate([np.empty(0, np.float32), *map(np.ravel, planes)]))
    return Bank(layouts, values, grounds_of(shapes).reshape(-1, n_channels))


def _inset(shape: Shape) -> list[int]:
    """Return where the support's box lies in that of the checked pixels."""
    return [inner.start - outer.start for inner, outer in zip(shape.box, box_of(shape.checked), strict=True)]


class Searcher:
    """A set of motifs, laid out for the kernels and indexed by their keys."""

    def __init__(self, shapes: Sequence[Shape], units: Units, keys: Sequence[Keys] | None = None) -> None:
        self.units, self._bank = units, _bank(shapes, len(units.mix))
        self._proposer = Proposer(keys or [choose_keys(shape, units) for shape in shapes], units)
        self._flaws = np.array([shape.flaw for shape in shapes])
        self._insets = np.array(list(map(_inset, shapes)), int).reshape(-1, 2)
        layouts = self._bank.layouts
        self._study_size = ((layouts["height"] + 2) * (layouts["width"] + 2 * LANES)).max(initial=0)

    @property
    def least(self) -> np.ndarray:
        """The weakest response, by scale and sign, that can propose a place."""
        return self._proposer.least

    def can_match(self, anchors: Anchors) -> np.ndarray:
        return np.asarray(abs(anchors.response) >= self.least.ravel()[anchors.kinds])

    def drawn(self, found: Found, under: np.ndarray) -> np.ndarray:
        """Return (channel, y, x) with the motifs painted on the pixels that they own."""
        y, x = np.nonzero(found.owners >= 0)
        rows, places, painted = found.owners[y, x], found.places, under.copy()
        layouts, insets = self._bank.layouts[places["motif"]], self._insets[places["motif"]]
        starts = (
            layouts["start"]
            + (insets[:, 0] - places["top"]) * layouts["width"]
            + insets[:, 1]
            - places["left"]
        )
        sizes = (layouts["height"] * layouts["width"])[rows]
        at = starts[rows] + y * layouts["width"][rows] + x + CONTENT * sizes
        down, across = ((places[name] / PHASES).astype(np.float32)[rows] for name in ("down", "across"))
        for channel in range(len(under)):
            content, *slope = (self._bank.planes[at + (3 * channel + plane) * sizes] for plane in range(3))
            painted[channel, y, x] = content - down * slope[0] - across * slope[1]
        return painted

    def doubtful(self, found: Found, pixels: np.ndarray) -> np.ndarray:
        """Say which places fit so badly that another motif may belong there."""
        places, owners = found.places, found.owners
        layouts = self._bank.layouts[places["motif"]]
        is_figure = layouts["is_figure"]
        is_doubtful = places["error"] > (1.5 + is_figure) * layouts["scatter"]
        if is_figure.any():
            flaws = np.append(self._flaws[places["motif"]], np.inf).astype(np.float32)
            is_doubtful[owners[softened(self.drawn(found, pixels) - pixels) > flaws[owners]]] = True
            is_doubtful |= is_figure & ((places["detail"] < APART) | (places["hidden"] > _LEAST_HIDDEN))
        return np.asarray(is_doubtful)

    def find(self, pixels: np.ndarray) -> Found:
        """Find the motifs in (channel, y, x), which is in their units."""
        picture = as_picture(pixels)
        return self.find_at(picture, find_anchors(picture, self.units.weights, self.least), pixels.shape[2])

    def find_at(
        self, picture: Picture, anchors: Anchors, width: int, allowed: np.ndarray | None = None
    ) -> Found:
        """Find the motifs, or the `allowed` ones, from anchors that are known already."""
        places = self._proposer.propose(anchors, allowed)
        settle(picture, self._bank, places, self.units.variance)
        rows = np.flatnonzero(np.isfinite(places["score"]))
        rows = rows[
            np.unique(place_names(places["motif"], places["top"], places["left"])[rows], return_index=True)[1]
        ]
        places = places.take(rows[np.argsort(-places["score"][rows], kind="stable")])
        board = Board(picture.valid.copy(), *np.zeros((2, *picture.valid.shape), np.float32))
        claim(picture, self._bank, places, board, Study(*aligned_empty((3, self._study_size), np.float32)))
        places = places.compress(places["visible"] > 0)
        places["top"] += self._insets[places["motif"], 0]
        places["left"] += self._insets[places["motif"], 1]
        return Found(places, board.owners[:, LANES : LANES + width])
