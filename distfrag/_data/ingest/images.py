"""`ingest` with `images`: from image files to an image store."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from distfrag._data.files.failures import printable
from distfrag._data.files.formats.header import Header
from distfrag._data.files.options import IngestOptions
from distfrag._data.files.pixels import may_have_holes, working_type
from distfrag._data.images.collection import Images
from distfrag._data.images.store import CACHE_BYTES, KIND
from distfrag._data.images.tiling import Tiling
from distfrag._data.ingest.layout import Layout
from distfrag._data.ingest.patches import IngestJob
from distfrag._data.ingest.reading import FileReader, span_bytes
from distfrag._data.ingest.scan import opening_bytes
from distfrag._data.ingest.tile_pass import tiling_of, write_tiles
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Needs
from distfrag._runtime.memory import plan_memory
from distfrag._runtime.options import Summary
from distfrag._runtime.stores.arrays import packed_share
from distfrag._runtime.stores.output import Output

_GRID = ("size", "stride")
_PATCH_FACTS = ("n_patches", "patch_shape", "patch_bytes", "too_small", "nodata_patches")
_COPIES = 5  # Of a block: as it is read, joined, masked, laid in its chunk and encoded.
_BYTES_PER_FILE = 900


def _own_channels(headers: set[Header]) -> str:
    """Return the setting that loses no colour and no band of these images."""
    bands = {(each.channels - (each.alpha is not None), each.is_rgb) for each in headers}
    if bands == {(1, False)}:
        return "grey"
    return "rgb" if bands <= {(1, False), (3, True)} else "keep"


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

    def _lay_out(self) -> Layout:
        survey = self._survey
        survey.settle_transparency(masks_drawings=survey.settings.nodata != "drop")
        if self._is_auto:
            headers = {header for contents in set(survey.contents) for header in contents.headers}
            channels = self.choose_channels() if self.choose_channels else _own_channels(headers)
            survey.settings = replace(survey.settings, channels=channels)
        return survey.lay_out()

    @functools.cached_property
    def _tiling(self) -> Tiling:
        return tiling_of(self._layout)

    def channels(self) -> str:
        """Return the setting that these images are read with, once "auto" is decided."""
        return self._layout.settings.channels

    def outline(self) -> Images:
        """Return the images' sizes, channels and type, without their pixels."""
        return _Outline(self._layout, self._tiling)

    def outlook(self) -> Summary:
        layout, tiling = self._layout, self._tiling
        summary = {k: v for k, v in self._survey.summary(layout, 0).items() if k not in _PATCH_FACTS}
        coloured = [run for header, run in layout.kinds.items() if header.is_rgb]
        if layout.settings.channels == "grey" and coloured:
            summary["notes"].append(
                {
                    "note": "colour was turned to grey (`channels='rgb'` keeps it)",
                    "files": sum(contents.headers[0].is_rgb for contents in self._survey.contents),
                    "example": printable(layout.entries[min(run.file for run in coloured)].name),
                }
            )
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

        def task_bytes(header: Header) -> int:
            block = tiling.most_pixels() * layout.n_channels * working_type(header, settings).itemsize
            file = layout.entries[layout.kinds[header].file].size if header.unit is None else 0
            return span_bytes(header, settings, tiling.side) + _COPIES * block + file

        worst = max(layout.kinds, key=task_bytes)
        self._plan = plan_memory(
            f"reading {printable(layout.entries[layout.kinds[worst].file].name)}",
            driver_bytes=_BYTES_PER_FILE * len(layout.entries),
            task_bytes=task_bytes(worst) + 2 * opening_bytes(layout.entries),
            cure="save that image as a tiled TIFF",
        )
        has_mask = any(may_have_holes(header, settings) for header in layout.kinds)
        return Needs(
            bytes=tiling.n_pixels * layout.n_channels * layout.dtype.itemsize,
            files=tiling.n_blocks * (1 + has_mask),
            packed_share=functools.partial(packed_share, self._read_first_tile, tiling.n_blocks),
        )

    def _read_first_tile(self, index: int) -> np.ndarray:
        region = self._tiling.regions(index)[0]
        with FileReader(self._layout) as reader:
            return np.nan_to_num(reader.tile(region, self._tiling.side)).astype(self._layout.dtype)

    def _write(self, output: Output) -> Summary:
        output.note(channels=self._layout.settings.channels)
        missing, fills = write_tiles(output, self._layout, self._tiling, self._plan)
        self._survey.name_fills(fills)
        return {**self.outlook(), **self._estimate(), "nodata_pixels": missing}


class _Outline(Images):
    def __init__(self, layout: Layout, tiling: Tiling) -> None:
        super().__init__(tiling, layout.n_channels, layout.dtype)
        self._layout, self.cache_bytes = layout, CACHE_BYTES

    def name(self, image: int) -> str:
        number = self._layout.runs_of([image])[0]
        run, image = self._layout.runs[number], image - self._layout.first_images[number]
        return printable(self._layout.entries[run.file + image // len(run.pages)].name)
