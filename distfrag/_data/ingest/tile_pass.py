"""The pass that fills an image store."""

import functools
from dataclasses import dataclass

import numpy as np

from distfrag._data.files.pixels import may_have_holes
from distfrag._data.images.store import TiledArray
from distfrag._data.images.tiling import Tiling, tile_side
from distfrag._data.ingest.layout import Layout
from distfrag._data.ingest.patch_passes import blocks_per_task
from distfrag._data.ingest.reading import FileReader, Fills, span_shape
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.passes import run_pass
from distfrag._runtime.stores.output import Output


def tiling_of(layout: Layout) -> Tiling:
    heights, widths = zip(*(run.header.shape for run in layout.runs), strict=True)
    return Tiling([run.n_pages for run in layout.runs], heights, widths, tile_side(layout.n_channels))


def _first_block(layout: Layout, tiling: Tiling, block: int, *, in_row: bool = False) -> int:
    """Return the first of the blocks that are decoded together with this one, or of their whole row."""
    region = tiling.regions(block)[0]
    height, width = span_shape(layout.runs[layout.runs_of([region.first_image])[0]].header, tiling.side)
    left = 0 if in_row and height > tiling.side else region.left // width * width
    return int(tiling.blocks_at(region.first_image, region.top // height * height, left))


@dataclass(frozen=True)
class _Writer:
    layout: Layout
    tiling: Tiling
    edges: list[int]
    pixels: TiledArray
    valid: TiledArray | None
    resumed: bool

    def __call__(self, task: Block) -> tuple[int, Fills]:
        """Write a run of blocks. Return how many of their pixels have no data, and the fills among them."""
        by_span = functools.partial(_first_block, self.layout, self.tiling)
        blocks = sorted(range(*self.edges[task.index : task.index + 2]), key=by_span)
        with FileReader(self.layout) as reader:
            return sum(self._write_block(reader, index) for index in blocks), reader.fills

    def _write_block(self, reader: FileReader, index: int) -> int:
        regions = self.tiling.regions(index)
        if self.resumed and all(array.has_block(index) for array in (self.pixels, self.valid) if array):
            masks = self.valid.read(index, regions) if self.valid else []
        else:
            tiles, masks = [reader.tile(region, self.tiling.side) for region in regions], []
            if self.valid:
                masks = [~np.isnan(tile).any(axis=3) for tile in tiles]
                tiles = [
                    t if m.all() else np.where(m[..., None], t, 0) for t, m in zip(tiles, masks, strict=True)
                ]
                self.valid.write(index, masks)
            self.pixels.write(index, tiles)
        return sum(mask.size - int(np.count_nonzero(mask)) for mask in masks)


def _add(first: tuple[int, Fills], second: tuple[int, Fills]) -> tuple[int, Fills]:
    return first[0] + second[0], first[1] | second[1]


def write_tiles(output: Output, layout: Layout, tiling: Tiling, plan: MemoryPlan) -> tuple[int, Fills]:
    """Write all pixels and their mask. Return the number that have no data, and the fills among them."""
    pixels = TiledArray.declare(output, "pixels", tiling, layout.dtype, layout.n_channels)
    has_mask = any(may_have_holes(header, layout.settings) for header in layout.kinds)
    valid = TiledArray.declare(output, "valid", tiling, bool) if has_mask else None
    # No chunk depends on where tasks start, so that may suit the workers.
    blocks = range(0, tiling.n_blocks, blocks_per_task(tiling.n_blocks, plan))
    edges = sorted({tiling.n_blocks, *(_first_block(layout, tiling, each, in_row=True) for each in blocks)})
    writer = _Writer(layout, tiling, edges, pixels, valid, output.resumed)
    tasks = Source(len(edges) - 1, 1)
    return run_pass(tasks, writer, _add, title="writing tiles", plan=plan, blocks_per_task=1)
