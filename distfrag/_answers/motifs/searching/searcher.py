"""Finding motifs in images of one size: propose places from anchors, check them, and let them compete."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distfrag._answers.motifs.kernels.anchors import LANES
from distfrag._answers.motifs.kernels.places import (
    CONTENT,
    LAYOUT,
    PHASES,
    PLACE,
    STRICTNESS,
    Bank,
    Board,
    Picture,
    Study,
    claim,
    settle,
)
from distfrag._answers.motifs.searching.anchors import (
    STACK_PIXELS,
    Anchors,
    as_picture,
    find_anchors,
    find_blot_anchors,
    join_anchors,
    whole_vectors,
)
from distfrag._answers.motifs.searching.keys import (
    NARROW,
    WIDE,
    Keys,
    Proposer,
    Reach,
    choose_keys,
    place_names,
)
from distfrag._answers.motifs.shape import TOLERANCE, Shape, box_of, grounds_of, slopes, softened
from distfrag._answers.motifs.units import Units
from distfrag._runtime.kernels.buffers import aligned_copy, aligned_empty

APART = 0.85  # Of its detail: what a figure that stands by itself shares with no other.
_LEAST_HIDDEN = 0.04
_BYTES_PER_PIXEL, _BYTES_PER_VALUE = 64, 16
_FEE = 0.6  # In usual errors of a figure: what each further one must gain.


@dataclass(frozen=True)
class Found:
    """Places by the corners of their supports. `board` counts their rows from 1 at each (image, y, x)."""

    places: np.ndarray
    board: np.ndarray

    @cached_property
    def owners(self) -> np.ndarray:
        """The row of each pixel's place, or -1."""
        return np.subtract(self.board, 1, dtype=np.int32, casting="unsafe")


def search_bytes(sizes: np.ndarray, n_images: int, n_channels: int) -> int:
    """Return what it takes to search the largest stack of images that have these heights and widths."""
    pixels = int((sizes[:, 0] * (sizes[:, 1] + 3 * LANES)).max())
    return max(pixels, min(n_images * pixels, STACK_PIXELS)) * (
        _BYTES_PER_PIXEL + _BYTES_PER_VALUE * n_channels
    )


def _planes(shape: Shape) -> np.ndarray:
    box = box_of(shape.checked)
    pixel_limit = 9 * shape.scatter + TOLERANCE * shape.steepness
    channels = np.stack([shape.content, *slopes(shape.content)], axis=1).reshape(-1, *shape.support.shape)
    planes = np.concatenate([[shape.checked, shape.support, shape.detail, pixel_limit], channels])[:, *box]
    padded = np.zeros((*planes.shape[:2], whole_vectors(planes.shape[2])), np.float32)
    padded[:, :, : planes.shape[2]] = planes
    return padded


def _bank(shapes: Sequence[Shape], units: Units) -> Bank:
    planes, layouts, start = list(map(_planes, shapes)), np.zeros(len(shapes), LAYOUT), 0
    for layout, shape, each in zip(layouts, shapes, planes, strict=True):
        layout["start"], (layout["height"], layout["width"]) = start, each.shape[1:]
        layout["area"], layout["support_area"] = shape.checked.sum(), shape.support.sum()
        layout["scatter"], layout["distortion"] = 1.25 * shape.scatter, TOLERANCE
        layout["limit"] = (1 + shape.is_figure) * (layout["scatter"] + TOLERANCE * shape.contrast)
        layout["is_figure"], layout["rate"], layout["price"] = shape.is_figure, shape.rate, shape.price
        layout["give"] = units.give * shape.is_figure
        start += each.size
    values = aligned_copy(np.concatenate([np.empty(0, np.float32), *map(np.ravel, planes)]))
    return Bank(layouts, values, grounds_of(shapes).reshape(-1, len(units.mix)))


def _inset(shape: Shape) -> list[int]:
    """Return where the support's box lies in that of the checked pixels."""
    return [inner.start - outer.start for inner, outer in zip(shape.box, box_of(shape.checked), strict=True)]


def _names(places: np.ndarray) -> np.ndarray:
    return place_names(places["motif"], places["image"], places["top"], places["left"])


def _best_first(places: np.ndarray) -> np.ndarray:
    rows = np.unique(_names(places), return_index=True)[1]
    return places.take(rows[np.argsort(-places["score"][rows], kind="stable")])


class Searcher:
    """A set of motifs, laid out for the kernels and indexed by their keys."""

    def __init__(self, shapes: Sequence[Shape], units: Units, keys: Sequence[Keys] | None = None) -> None:
        self.units, self._bank = units, _bank(shapes, units)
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
        """Return (image, channel, y, x) with the motifs painted on the pixels that they own."""
        image, y, x = np.nonzero(found.owners >= 0)
        rows, places, painted = found.owners[image, y, x], found.places, under.copy()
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
        for channel in range(under.shape[1]):
            content, *slope = (self._bank.planes[at + (3 * channel + plane) * sizes] for plane in range(3))
            relief = np.nan_to_num(content - self._bank.grounds[places["motif"][rows], channel])
            content += places["boldness"][rows] * relief
            painted[image, channel, y, x] = content - down * slope[0] - across * slope[1]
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

    def _settled(
        self, picture: Picture, anchors: Anchors, allowed: np.ndarray | None, reach: Reach
    ) -> np.ndarray:
        places = self._proposer.propose(anchors, allowed, reach)
        settle(picture, self._bank, places, self.units.variance)
        return places.compress(np.isfinite(places["score"]))

    def _claim(self, picture: Picture, places: np.ndarray) -> tuple[np.ndarray, Board]:
        places = places.copy()
        board = Board(picture.valid.copy(), *np.zeros((2, *picture.valid.shape), np.float32))
        claim(picture, self._bank, places, board, Study(*aligned_empty((3, self._study_size), np.float32)))
        return places.compress(places["visible"] > 0), board

    def _beaten(self, picture: Picture, proposed: np.ndarray, places: np.ndarray, board: Board) -> np.ndarray:
        """Return the places whose pixels several others explain better, as "i" and "n" may those of an "m".

        The rivals are those that hold when the closest fits claim first, and not the largest.
        """
        if not len(places):
            return places
        rivals, theirs = self._claim(picture, proposed[np.argsort(proposed["misfit"], kind="stable")])
        both = (board.owners > 0) & (theirs.owners > 0)
        rival, own = (each.owners[both].astype(np.int64) - 1 for each in (theirs, board))
        pairs, areas = np.unique(rival * len(places) + own, return_counts=True)
        rival, own = np.divmod(pairs, len(places))
        is_inside = 2 * areas > np.bincount(rival, areas)[rival]
        fee = _FEE * STRICTNESS * np.median(self._bank.layouts["scatter"] * self._bank.layouts["area"])
        scores = np.bincount(
            own[is_inside], (rivals["score"] - rivals["excused"])[rival[is_inside]] - fee, len(places)
        )
        return places[
            (scores > places["score"] - places["excused"] - fee)
            & (np.bincount(own[is_inside], minlength=len(places)) > 1)
        ]

    def find(self, pixels: np.ndarray) -> Found:
        """Find the motifs in (image, channel, y, x), which is in their units."""
        picture = as_picture(pixels)
        return self.find_at(picture, find_anchors(pixels, picture, self.units, self.least), pixels.shape[3])

    def find_at(
        self, picture: Picture, anchors: Anchors, width: int, allowed: np.ndarray | None = None
    ) -> Found:
        """Find the motifs, or the `allowed` ones, from anchors that are known already."""
        proposed = _best_first(self._settled(picture, anchors, allowed, NARROW))
        places, board = self._claim(picture, proposed)
        if self.units.is_coarse and len(places):
            # A figure that touches another has other anchors, but is a blot once that one is taken away.
            rest = np.where(board.free[:, None] > 0, picture.pixels, np.nan)[..., LANES : LANES + width]
            image, y, x = anchors.pixels
            left = [anchors[board.free[image, y, x + LANES] > 0], find_blot_anchors(rest, self.units)]
            if len(more := self._settled(picture, join_anchors(left), allowed, WIDE)):
                proposed = _best_first(np.concatenate([proposed, more], dtype=PLACE))
                places, board = self._claim(picture, proposed)
        if self.units.is_coarse and len(beaten := self._beaten(picture, proposed, places, board)):
            places, board = self._claim(picture, proposed[~np.isin(_names(proposed), _names(beaten))])
        places["top"] += self._insets[places["motif"], 0]
        places["left"] += self._insets[places["motif"], 1]
        return Found(places, board.owners[..., LANES : LANES + width])
