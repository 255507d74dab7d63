"""A vector for each tile of large images. Tiles that are blank, or touch nodata, are left out."""

import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distfrag._data.images.collection import Images, Tile
from distfrag._data.images.maps import PerImage
from distfrag._data.images.tiling import Tiling
from distfrag._data.rows.arrays import Rows
from distfrag._data.rows.store import declare_origins
from distfrag._data.rows.windows import windows_of
from distfrag._encoders.encoder import whole_tile
from distfrag._encoders.planes import block_sums
from distfrag._encoders.samples import sample_values
from distfrag._encoders.shades import PixelRange
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.options import Summary
from distfrag._runtime.passes import run_pass
from distfrag._runtime.sources import gather
from distfrag._runtime.stores.arrays import StoredArray, rows_per_block
from distfrag._runtime.stores.output import Output

_SPOT = 4  # The side of the squares whose means are compared, so that noise does not count as detail.
_FAINT = 0.03  # Of the images' usual range: a spot that differs less from its tile's median shows nothing.
_LEAST_DETAIL = 0.02  # The share of a tile's spots that must show something. A speck of dust has fewer.
_TASKS, _LEAST_CHUNK, _MOST_CHUNK = (
    64,
    8,
    2048,
)  # Each chunk of vectors is a task, which a network makes long.

_log = logging.getLogger("distfrag")


def n_tiles(images: Images, side: int) -> int:
    return int(images.tiling.stack_counts @ (images.tiling.stack_shapes // side).prod(axis=1))


def tile_outline(images: Images, side: int) -> Images:
    """Return a collection of the tiles, to plan for. It cannot be read."""
    tiling = Tiling([n_tiles(images, side)], [side], [side], max(side, images.tiling.side))
    return Images(tiling, images.n_channels, images.dtype)


def _with_detail(side: int, faint: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
    """Return which of some tiles are not blank. With no `faint`, all count."""
    if faint is None:
        return np.arange(len(rows))
    tiles = rows.reshape(len(rows), side, side, -1)[:, : side - side % _SPOT, : side - side % _SPOT]
    spots = block_sums(tiles, _SPOT, np.float32).reshape(len(rows), -1, len(faint)) / _SPOT**2
    shows = (np.abs(spots - np.median(spots, axis=1, keepdims=True)) > faint).any(axis=2)
    return np.flatnonzero(shows.mean(axis=1) >= _LEAST_DETAIL)


def _count(choose: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> int:
    return len(choose(rows))


@dataclass(frozen=True)
class _Writer:
    """Writes one chunk. `starts` counts the tiles that are kept before each block of `tiles`."""

    tiles: Rows
    choose: Callable[[np.ndarray], np.ndarray]
    starts: np.ndarray
    share: Callable[[Tile], np.ndarray]
    vector: PerImage
    arrays: dict[str, StoredArray]

    def __call__(self, chunk: Block) -> None:
        if all(array.has_chunk(chunk.index) for array in self.arrays.values()):
            return
        first, last = np.searchsorted(self.starts, [chunk.start, chunk.stop - 1], side="right") - 1
        parts = [
            self._part(index, chunk)
            for index in range(first, last + 1)
            if self.starts[index + 1] > self.starts[index]
        ]
        for name, array in self.arrays.items():
            array.write_chunk(chunk.index, np.concatenate([part[name] for part in parts]))

    def _part(self, index: int, chunk: Block) -> dict[str, np.ndarray]:
        rows, start = self.tiles.read(index), self.starts[index]
        kept = self.choose(rows)[max(0, chunk.start - start) : chunk.stop - start]
        pixels = rows[kept].reshape(len(kept), *self.tiles.patch_shape[:2], -1)
        places = {name: column.read_chunk(index)[kept] for name, column in self.tiles.origins.columns.items()}
        return {"features": self.vector.rows(self.share(whole_tile(pixels))), **places}


def write_tiles(
    output: Output,
    images: Images,
    side: int,
    keep_blank: bool,
    share: Callable[[Tile], np.ndarray],
    vector: PerImage,
    plan: MemoryPlan,
) -> Summary:
    """Count the tiles to keep in one pass, so that the next can write their vectors in full chunks."""
    assert images.store is not None
    tiles, faint = windows_of(images.store, side), None
    if not keep_blank:
        usual = PixelRange.learn(sample_values(images, np.random.default_rng(0)))
        faint = _FAINT * (usual.high - usual.low)
    choose = functools.partial(_with_detail, side, faint)
    starts = np.cumsum(
        [0, *gather(tiles, functools.partial(_count, choose), title="finding blank tiles", plan=plan)]
    )
    if not (count := int(starts[-1])):
        output.abandon()
        raise InputError(
            f"all {tiles.n_rows:,} tiles are blank; pass `keep_blank=True` to encode them all the same"
        )
    if count < tiles.n_rows:
        _log.info(
            "blank tiles, which are left out: %s of %s", f"{tiles.n_rows - count:,}", f"{tiles.n_rows:,}"
        )

    chunk_rows = min(
        rows_per_block(vector.shape, vector.dtype), int(np.clip(count // _TASKS, _LEAST_CHUNK, _MOST_CHUNK))
    )
    features = output.declare(
        "features", (count, *vector.shape), vector.dtype, ("patch", "value"), chunk_rows
    )
    arrays = {"features": features, **declare_origins(output, count, features.chunk_rows)}
    for name, table in tiles.origins.tables.items():
        output.put(name, table.read(), table.dims)
    output.note(ingest=tiles.origins.reading)
    writer = _Writer(tiles, choose, starts, share, vector, arrays)
    run_pass(Source(count, features.chunk_rows), writer, title="features", plan=plan)
    return {
        "n_tiles": count,
        "blank_tiles": tiles.n_rows - count,
        "nodata_tiles": n_tiles(images, side) - tiles.n_rows,
    }
