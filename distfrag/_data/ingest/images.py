"""`ingest` with `images`: from image files to an image store."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from distfrag._data.files.cells import reading_bytes
from distfrag._data.files.formats.header import Header
from distfrag._data.files.options import IngestOptions
from distfrag._data.files.pixels import working_type
from distfrag._data.images.collection import Images
from distfrag._data.images.store import CACHE_BYTES, KIND, TiledArray
from distfrag._data.images.tiling import Tiling, tile_side
from distfrag._data.ingest.layout import Layout
from distfrag._data.ingest.patches import IngestJob, blocks_per_task
from distfrag._data.ingest.reading import FileReader, Fills, span_shape
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Needs
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.options import Summary
from distfrag._runtime.passes import add_each, run_pass
from distfrag._runtime.stores.arrays import packed_share
from distfrag._runtime.stores.output import Output

_GRID = ("size", "stride")
_PATCH_FACTS = ("n_patches", "patch_shape", "patch_bytes", "too_small", "nodata_patches")
_COPIES = 5  # Of a block: as it is read, joined, masked, laid in its chunk and encoded.
_GREY = "colour was turned to grey (`channels='rgb'` keeps it)"


class ImagesJob(IngestJob):
    """It lays the images out as patches of one pixel, which all sizes have room for."""

    choose_channels: Callable[[], str] | None = None  # If other images decide what "auto" means.

    def __init__(self, options: IngestOptions) -> None:
        for name in (*_GRID, "samples", "frame"):
            if getattr(options, name) is not None:
                later = ", and give it to `distfrag kmeans` or `distfrag fragment`" if name in _GRID else ""
                raise InputError(f"`{name}` does not apply to whole images; leave it out{later}")
        self._is_auto = options.channels == "auto"
        channels = "keep" if self._is_auto else options.channels
        nodata = "drop" if options.nodata in ("fail", "keep") else options.nodata
        super().__init__(replace(options, size=1, channels=channels, nodata=nodata, seed=0))
        self.destination.kind = KIND
        self.destination.settings |= {"size": None, "stride": None}
        if self._is_auto:
            self.destination.settings["channels"] = "auto"

    def _auto_channels(self, headers: list[Header]) -> str:
        """Unless other images decide, return the setting that loses no colour and no band of these."""
        if self.choose_channels:
            return self.choose_channels()
        bands = {(each.channels - (each.alpha is not None), each.is_rgb) for each in headers}
        if bands == {(1, False)}:
            return "grey"
        return "rgb" if bands <= {(1, False), (3, True)} else "keep"

    def _lay_out(self) -> Layout:
        survey, choose = self._survey, self._auto_channels if self._is_auto else None
        layout = survey.lay_out(masks_drawings=self._settings.nodata != "drop", choose_channels=choose)
        if layout.settings.channels == "grey":
            files = zip(survey.entries, survey.contents, strict=True)
            survey.notes[_GREY] = [file.name for file, kind in files if any(h.is_rgb for h in kind.headers)]
        return layout

    @functools.cached_property
    def _tiling(self) -> Tiling:
        runs, side = self._layout.runs, tile_side(self._layout.n_channels)
        heights, widths = zip(*(run.header.shape for run in runs), strict=True)
        return Tiling([run.n_pages for run in runs], heights, widths, side)

    def channels(self) -> str:
        """Return the setting that these images are read with, once "auto" is decided."""
        return self._layout.settings.channels

    def outline(self) -> Images:
        """Return the images' sizes, channels and type, without their pixels."""
        return _Outline(self._layout, self._tiling)

    def outlook(self) -> Summary:
        layout, tiling = self._layout, self._tiling
        summary = {k: v for k, v in self._survey.summary(layout, 0).items() if k not in _PATCH_FACTS}
        return {
            "n_images": summary.pop("n_images"),
            "n_pixels": tiling.n_pixels,
            "n_channels": layout.n_channels,
            "largest": tiling.stack_shapes[tiling.stack_shapes.prod(axis=1).argmax()].tolist(),
            "pixel_bytes": tiling.n_pixels * layout.n_channels * layout.dtype.itemsize,
            **summary,
        }

    def _estimate(self) -> Summary:
        return {"n_tiles": self._tiling.n_blocks}

    def plan(self) -> Needs:
        layout, tiling, settings = self._layout, self._tiling, self._layout.settings
        block_values = tiling.most_pixels() * layout.n_channels

        def task_bytes(header: Header) -> int:
            span = replace(settings, size=None, frame=(0, 0, *span_shape(header, tiling.side)))
            block = block_values * working_type(header, settings).itemsize
            return reading_bytes(header, span) + _COPIES * block

        self._plan = self._survey.plan_memory(task_bytes)
        return Needs(
            bytes=tiling.n_pixels * layout.n_channels * layout.dtype.itemsize,
            files=tiling.n_blocks * (1 + layout.may_have_holes),
            packed_share=functools.partial(packed_share, self._block, tiling.n_blocks),
        )

    def _block(self, index: int) -> np.ndarray:
        region = self._tiling.regions(index)[0]
        with FileReader(self._layout) as reader:
            return np.nan_to_num(reader.tile(region, self._tiling.side)).astype(self._layout.dtype)

    def _write(self, output: Output) -> Summary:
        output.note(channels=self._layout.settings.channels)
        missing, fills = _Writer(self._layout, self._tiling, output).run(self._plan)
        self._survey.name_fills(fills)
        return {**self.outlook(), **self._estimate(), "nodata_pixels": missing}


class _Outline(Images):
    def __init__(self, layout: Layout, tiling: Tiling) -> None:
        super().__init__(tiling, layout.n_channels, layout.dtype)
        self._layout, self.cache_bytes = layout, CACHE_BYTES

    def name(self, image: int) -> str:
        return self._layout.file_of(image)


class _Writer:
    def __init__(self, layout: Layout, tiling: Tiling, output: Output) -> None:
        self._layout, self._tiling, self._resumed = layout, tiling, output.resumed
        self._pixels = TiledArray.declare(output, "pixels", tiling, layout.dtype, layout.n_channels)
        self._valid = TiledArray.declare(output, "valid", tiling, bool) if layout.may_have_holes else None

    def run(self, plan: MemoryPlan) -> tuple[int, Fills]:
        """Write all pixels and their mask. Return the number that have no data, and the fills among them."""
        n_blocks = self._tiling.n_blocks
        starts = range(0, n_blocks, blocks_per_task(n_blocks, plan))
        edges = sorted({n_blocks, *(self._first_block(each, in_row=True) for each in starts)})
        tasks, work = Source(len(edges) - 1, 1), functools.partial(self._write_run, edges)
        missing, fills = run_pass(tasks, work, add_each, title="writing tiles", plan=plan, blocks_per_task=1)
        return missing, dict(fills)

    def _first_block(self, block: int, *, in_row: bool = False) -> int:
        """Return the first of the blocks that are decoded together with this one, or of their whole row."""
        region, side = self._tiling.regions(block)[0], self._tiling.side
        height, width = span_shape(self._layout.runs[self._layout.runs_of(region.first_image)].header, side)
        left = 0 if in_row and height > side else region.left // width * width
        return int(self._tiling.blocks_at(region.first_image, region.top // height * height, left))

    def _write_run(self, edges: list[int], task: Block) -> tuple:
        blocks = sorted(range(*edges[task.index : task.index + 2]), key=self._first_block)
        with FileReader(self._layout) as reader:
            return sum(self._write_block(reader, index) for index in blocks), list(reader.fills.items())

    def _write_block(self, reader: FileReader, index: int) -> int:
        regions, pixels, valid = self._tiling.regions(index), self._pixels, self._valid
        if self._resumed and all(array.has_block(index) for array in (pixels, valid) if array):
            masks = valid.read(index, regions) if valid else []
        else:
            tiles, masks = [reader.tile(region, self._tiling.side) for region in regions], []
            if valid:
                valid.write(index, masks := [~np.isnan(tile[..., 0]) for tile in tiles])
            if not all(mask.all() for mask in masks):
                tiles = [np.where(np.isnan(tile), 0, tile) for tile in tiles]
            pixels.write(index, tiles)
        return sum(mask.size - int(np.count_nonzero(mask)) for mask in masks)
