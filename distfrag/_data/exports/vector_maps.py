"""A value for each vector that came with `coords`, as a map with a pixel for each tile of its slide.

The files say neither how large a slide is nor its tiles, so both are taken from the coords.
"""

import functools
import json
import logging
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from distfrag._data.exports.patch_maps import map_type
from distfrag._data.files.formats.placement import on_grid
from distfrag._data.images.maps import nodata_value
from distfrag._data.images.tiling import Region
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import plan_memory
from distfrag._runtime.passes import gather_pass
from distfrag._runtime.sources import chunks_of
from distfrag._runtime.stores.arrays import BLOCK_BYTES, TEXT, ChunkedArray, ComputedArray
from distfrag._runtime.stores.store import Store

T = TypeVar("T")

_ROW_BYTES = 100

_log = logging.getLogger("distfrag")


class _Slide(NamedTuple):
    """A file, and the rows among which its own lie."""

    file: int
    rows: range


def _ends_in(block: Block) -> np.ndarray:
    """Return (file, row) for the first and the last row of each file in a block."""
    rows = np.flatnonzero(np.diff(block.data, prepend=-1) | np.diff(block.data, append=-1))
    return np.column_stack([block.data[rows], block.start + rows])


def _commonest(values: np.ndarray) -> int:
    """Of the values above 0, or else 0."""
    found, counts = np.unique(values[values > 0], return_counts=True)
    return int(found[counts.argmax()]) if len(found) else 0


def _usual_step(places: np.ndarray) -> int:
    """Return the commonest gap between neighbours in a line. Each piece of tissue may have its own grid."""
    gaps = []
    for line, along in (places, places[::-1]):
        order = np.lexsort((along, line))
        gaps.append(np.diff(along[order])[np.diff(line[order]) == 0])
    return _commonest(np.concatenate(gaps))


def _table(values: np.ndarray, dtype: str) -> ChunkedArray:
    return ComputedArray(values.shape, dtype, ("image",), len(values), [values].__getitem__)


class VectorMaps:
    def __init__(self, store: Store, name: str) -> None:
        self.name, self.dtype = name, map_type(store, name)
        self._values, self._files, self._places = store[name], store["source"], (store["top"], store["left"])
        ends = np.vstack(gather_pass(chunks_of(self._files), _ends_in, title="finding slides", minor=True))
        files, rows = ends[np.lexsort(ends.T[::-1])].T
        files, starts = np.unique(files, return_index=True)
        self._slides = [
            _Slide(int(file), range(own[0], own[-1] + 1))
            for file, own in zip(files, np.split(rows, starts[1:]), strict=True)
        ]
        self.task_bytes = BLOCK_BYTES + _ROW_BYTES * max(len(slide.rows) for slide in self._slides)
        steps, least, most = np.split(np.array(self._of_each_slide(self._measure)), [1, 3], axis=1)
        if not steps.any():
            raise InputError(f"the coords in {store} lie on no grid, so they form no map; export its labels")
        self._steps = np.where(steps, steps, _commonest(steps))
        # A map reaches back to its slide's corner, so that it can be laid on a thumbnail.
        self._corners = np.minimum(least, least % self._steps)
        heights, widths = ((most - self._corners + self._steps // 2) // self._steps + 1).T
        placements = [
            json.dumps(on_grid((step, 0, left, 0, step, top), None)._asdict())
            for step, top, left in np.hstack([self._steps, self._corners]).tolist()
        ]
        columns = {"source": files, "first_page": 0 * files, "pages": np.ones_like(files)}
        columns |= {"height": heights, "width": widths}
        self.tables = {f"image_{key}": _table(values, "int64") for key, values in columns.items()}
        self.tables |= {"files": store["files"], "image_placement": _table(np.array(placements), TEXT)}

    def _of_each_slide(self, work: Callable[[Block], T]) -> list[T]:
        plan = plan_memory("placing tiles", task_bytes=self.task_bytes)
        return gather_pass(Source(len(self._slides), 1), work, title="placing tiles", plan=plan, minor=True)

    def _read(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of a slide, and their tops and lefts."""
        file, rows = self._slides[number]
        own = rows.start + np.flatnonzero(self._files.take(rows) == file)
        return own, np.array([column.take(own) for column in self._places], np.int64)

    def _measure(self, slide: Block) -> list[int]:
        places = self._read(slide.index)[1]
        return [_usual_step(places), *places.min(axis=1), *places.max(axis=1)]

    def _pixels(self, number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the row and the column of the map under the middle of each tile, and its value."""
        (own, places), step = self._read(number), self._steps[number]
        rows, columns = (places - self._corners[number, :, None] + step // 2) // step
        return rows, columns, self._values.take(own)

    def prepare(self) -> None:
        """Say how many tiles no map shows."""
        if hidden := sum(self._of_each_slide(self._n_hidden)):
            _log.warning("tiles that share a pixel with an earlier one, and are not shown: %s", f"{hidden:,}")

    def _n_hidden(self, slide: Block) -> int:
        rows, columns, _ = self._pixels(slide.index)
        return len(rows) - len(np.unique(rows << 32 | columns))

    def values(self) -> Source:
        return chunks_of(self._values)

    def reader(self) -> Callable[[Region], np.ndarray]:
        return functools.partial(self._band, functools.lru_cache(1)(self._pixels))

    def _band(self, pixels: Callable[[int], tuple[np.ndarray, ...]], band: Region) -> np.ndarray:
        rows, columns, values = pixels(band.first_image)
        inside = np.flatnonzero((rows >= band.top) & (rows < band.bottom))[::-1]
        found = np.full(band.shape[1:], nodata_value(self.dtype), self.dtype)
        found[rows[inside] - band.top, columns[inside]] = values[inside]
        return found
