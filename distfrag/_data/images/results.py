"""Writing a value for each pixel, and a row for each image, into a result store."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from distfrag._data.images.collection import Images, Tile, Tiles
from distfrag._data.images.maps import PerImage, tile_map
from distfrag._data.images.store import TiledArray, file_tables, reading_of
from distfrag._data.images.tiling import Tiling
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.passes import run_pass
from distfrag._runtime.stores import arrays
from distfrag._runtime.stores.folder import Folder
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import CHECKPOINTS

PICTURE = "picture"  # The dimension that counts images; "image" counts the rows of their table.
_BLOCKS_PER_CHUNK = 256  # Of rows: one task reads the results of so many.


def carry_sources(images: Images, output: Output) -> None:
    """Copy the images' files, sizes and placements, so that a result store stands alone."""
    if images.store is None:
        heights, widths = images.tiling.stack_shapes.T
        for name, column in {"pages": images.tiling.stack_counts, "height": heights, "width": widths}.items():
            output.put(f"image_{name}", column, ["image"])
        return
    for name, array in file_tables(images.store).items():
        output.put(name, array.read(), array.dims)
    output.note(ingest=reading_of(images.store))


class MapArray(TiledArray):
    def write_block(self, index: int, tiles: Sequence[Tile], values: Sequence[np.ndarray]) -> None:
        """Write the values (image, y, x) of each tile's core. Nodata is marked here."""
        self.write(index, [tile_map(*pair, self.array.dtype) for pair in zip(tiles, values, strict=True)])


@dataclass(frozen=True)
class _Writer:
    """Each block's rows, or a tile's share of its image's, wait in a checkpoint until all are there."""

    work: Callable[[Tile], Mapping[str, np.ndarray]]
    maps: Mapping[str, MapArray]
    rows: Mapping[str, PerImage]
    folder: Folder
    tiling: Tiling

    def _file(self, index: int) -> str:
        return f"{CHECKPOINTS}/{'-'.join(self.rows)}.rows/{index}"

    def write_block(self, block: Block) -> None:
        has_rows = not self.rows or arrays.is_sealed(self.folder.read(self._file(block.index)) or b"")
        if has_rows and all(each.has_block(block.index) for each in self.maps.values()):
            return
        results = [self.work(tile) for tile in block.data]
        for name, array in self.maps.items():
            array.write_block(block.index, block.data, [each[name] for each in results])
        parts = {name: [each[name] for each in results] for name in self.rows}
        if record := {name: row.of_block(block.data, parts[name]) for name, row in self.rows.items()}:
            self.folder.write(self._file(block.index), arrays.seal(arrays.pack_record(record)))

    def _group_rows(self, name: str, group: int) -> np.ndarray:
        blocks = self.tiling.blocks_of(group)
        contents = (arrays.read_sealed(self.folder, self._file(each)) for each in blocks)
        parts = (arrays.unpack_record(content)[name] for content in contents)
        return self.rows[name].of_group(parts, len(blocks))

    def write_chunk(self, array: arrays.StoredArray, chunk: Block) -> None:
        if array.has_chunk(chunk.index):
            return
        starts, parts = self.tiling.group_starts, []
        first, last = np.searchsorted(starts, [chunk.start, chunk.stop - 1], side="right") - 1
        for group in range(first, last + 1):
            wanted = slice(max(0, chunk.start - starts[group]), chunk.stop - starts[group])
            parts.append(self._group_rows(array.name, group)[wanted])
        array.write_chunk(chunk.index, np.concatenate(parts))


def _declare_rows(output: Output, tiling: Tiling, name: str, row: PerImage) -> arrays.StoredArray:
    most = max(1, tiling.n_images * _BLOCKS_PER_CHUNK // tiling.n_blocks)
    dims = [PICTURE, *(f"{name}_{axis}" for axis in range(len(row.shape)))]
    chunk_rows = min(most, arrays.rows_per_block(row.shape, row.dtype))
    return output.declare(name, (tiling.n_images, *row.shape), row.dtype, dims, chunk_rows)


def write_results(
    output: Output,
    tiles: Tiles,
    work: Callable[[Tile], Mapping[str, np.ndarray]],
    *,
    maps: Mapping[str, DTypeLike] | None = None,
    rows: Mapping[str, PerImage] | None = None,
    title: str,
    plan: MemoryPlan | None = None,
) -> None:
    """Fill arrays of a store in one pass over the images, which resumes where it stopped.

    ``work(tile)`` returns an array for each name: what `map_pixels` takes for those in `maps`, which
    gives their types, and what `map_images` takes for those in `rows`.
    """
    tiling = tiles.images.tiling
    carry_sources(tiles.images, output)
    map_arrays = {name: MapArray.declare(output, name, tiling, dtype) for name, dtype in (maps or {}).items()}
    row_arrays = [_declare_rows(output, tiling, name, row) for name, row in (rows or {}).items()]
    writer = _Writer(work, map_arrays, rows or {}, output.folder, tiling)
    run_pass(tiles, writer.write_block, title=title, plan=plan)
    for array in row_arrays:
        write = functools.partial(writer.write_chunk, array)
        run_pass(Source(tiling.n_images, array.chunk_rows), write, title=title, plan=plan, minor=True)
