"""The pass that fills an image store."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distfrag._data.files.pixels import may_have_holes
from distfrag._data.images.store import TiledArray
from distfrag._data.images.tiling import Tiling, tile_side
from distfrag._data.ingest.layout import Layout, Run
from distfrag._data.ingest.patch_passes import blocks_per_task
from distfrag._data.ingest.reading import FileReader, Fills, span_shape
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.passes import run_pass
from distfrag._runtime.stores.output import Output


def tiling_of(layout: Layout) -> Tiling:
    heights, widths = zip(*(run.header.shape for run in layout.runs), strict=True)
    return Tiling([run.n_pages for run in layout.runs], heights, widths, tile_side(layout.n_channels))


class _Spans:
    """Which blocks are cut from one decoding of a part of a file."""

    def __init__(self, runs: Sequence[Run], tiling: Tiling) -> None:
        self._runs, self._tiling = runs, tiling
        self._stops = list(itertools.accumulate(run.n_pages for run in runs))

    def first_block(self, block: int, *, in_row: bool = False) -> int:
        """Return the first block of the span that holds this one, or of its whole row of spans."""
        region, side = self._tiling.regions(block)[0], self._tiling.side
        height, width = span_shape(self._runs[bisect.bisect(self._stops, region.first_image)].header, side)
        left = 0 if in_row and height > side else region.left // width * width
        return int(self._tiling.blocks_at(region.first_image, region.top // height * height, left))

    def runs(self, plan: MemoryPlan) -> list[int]:
        """Return where each task starts. No chunk depends on it, so it may suit the workers."""
        n_blocks = self._tiling.n_blocks
        length = blocks_per_task(n_blocks, plan)
        return sorted({self.first_block(block, in_row=True) for block in range(0, n_blocks, length)})


@dataclass(frozen=True)
class _Writer:
    layout: Layout
    tiling: Tiling
    spans: _Spans
    edges: list[int]
    pixels: TiledArray
    valid: TiledArray | None
    resumed: bool

    def __call__(self, task: Block) -> tuple[int, Fills]:
        """Write a run of blocks. Return how many of their pixels have no data, and the fills among them."""
        blocks = sorted(range(*self.edges[task.index : task.index + 2]), key=self.spans.first_block)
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
    spans = _Spans(layout.runs, tiling)
    edges = [*spans.runs(plan), tiling.n_blocks]
    writer = _Writer(layout, tiling, spans, edges, pixels, valid, output.resumed)
    tasks = Source(len(edges) - 1, 1)
    return run_pass(tasks, writer, _add, title="writing tiles", plan=plan, blocks_per_task=1)
