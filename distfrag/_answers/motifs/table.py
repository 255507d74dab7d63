"""The occurrences of a whole collection, parsed into trees, as a table.

Parsing goes by *sheets*: the small images of one block, or up to 8 by 8 tiles of a large one. No tree
crosses from one sheet to another. A sheet has fewer tiles where occurrences are dense, so that a task's
memory is bounded however large an image is.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from distfrag._answers.motifs.finding import in_order
from distfrag._answers.motifs.grammar import Grammar
from distfrag._data.images.store import image_origins
from distfrag._data.images.tiling import Tiling
from distfrag._runtime.blocks import Source
from distfrag._runtime.sources import Mapped
from distfrag._runtime.stores.store import Store
from distfrag._runtime.tables import Columns

_MOST_TILES, _SHEET_ROWS = 8, 50_000
_TREES_PER_SHEET = 10**8


class Sheets(Source):
    """The occurrences of each sheet, by image, row and column. ``read_block(index)`` gives a block's.

    `densest` is the most occurrences that a block has.
    """

    def __init__(self, tiling: Tiling, read_block: Callable[[int], np.ndarray], densest: int) -> None:
        self._side = min(max(math.isqrt(_SHEET_ROWS // max(densest, 1)), 1), _MOST_TILES)
        self._tiling, self._read_block = tiling, read_block
        self._tiles = -(-tiling.shapes_of(tiling.group_starts[:-1]) // tiling.side)
        self._starts = np.concatenate([[0], np.cumsum((-(-self._tiles // self._side)).prod(axis=1))])
        super().__init__(self._starts[-1], 1)

    def _locate(self, index: int) -> tuple[int, int]:
        group = int(np.searchsorted(self._starts, index, side="right")) - 1
        return group, index - int(self._starts[group])

    def number_in_image(self, index: int) -> int:
        return self._locate(index)[1]

    def read(self, index: int) -> np.ndarray:
        group, number = self._locate(index)
        down, across = self._tiles[group].tolist()
        top, left = (self._side * each for each in divmod(number, -(-across // self._side)))
        return in_order(
            [
                self._read_block(int(self._tiling.group_blocks[group]) + row * across + column)
                for row in range(top, min(top + self._side, down))
                for column in range(left, min(left + self._side, across))
            ]
        )


def origin_columns(origins: Store | None, images: np.ndarray, prefix: str = "") -> Columns:
    """Return the `file` and `page` of some images. Those that came as arrays are the pages of no file."""
    if origins is None or "files" not in origins:
        return {f"{prefix}file": np.full(len(images), "", object), f"{prefix}page": images}
    distinct, places = np.unique(images, return_inverse=True)
    files, pages = image_origins(origins, distinct)
    return {f"{prefix}file": files[places], f"{prefix}page": pages[places].astype(np.int64)}


def _columns(
    sheets: Sheets, grammar: Grammar, origins: Store | None, found: np.ndarray, index: int
) -> Columns:
    forest, rows = grammar.parse(found)
    trees = np.empty(len(found), np.int64)
    trees[rows] = grammar.expand(forest).trees
    in_image = trees - np.searchsorted(forest.images, found["image"])
    own = {name: found[name].copy() for name in ("motif", "top", "left", "error", "visible", "image")}
    return {
        "motif": own.pop("motif"),
        **origin_columns(origins, own["image"]),
        **own,
        "tree": in_image + _TREES_PER_SHEET * sheets.number_in_image(index),
        "root": forest.symbols[trees],
    }


def occurrence_table(sheets: Sheets, grammar: Grammar, origins: Store | None) -> Source:
    return Mapped(sheets, functools.partial(_columns, sheets, grammar, origins), numbered=True)
