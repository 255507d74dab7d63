"""Writing patches, or the images that they make up, as PNG or TIFF files."""

import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import tifffile

from distfrag._data.arrays import in_blocks
from distfrag._data.exports.assemble import Chunks, NoGridError, assemble_bands, grids_starting_in
from distfrag._data.files.access import MEMBER_SEPARATOR
from distfrag._data.images.sources import Sources
from distfrag._data.images.tiling import Tiling
from distfrag._data.rows.arrays import Rows
from distfrag._data.rows.origins import PLACE, Origins
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job, Needs
from distfrag._runtime.memory import plan_memory
from distfrag._runtime.options import Summary
from distfrag._runtime.passes import run_pass
from distfrag._runtime.stores.arrays import BLOCK_BYTES, ChunkedArray, StoredArray
from distfrag._runtime.stores.folder import Location
from distfrag._runtime.stores.folder_destination import Files, FolderDestination
from distfrag._runtime.stores.store import Store

_LEAST_FILE_BYTES = 4096  # A block of the file system.
_FILES_PER_FOLDER = 10_000
_TILE = 256
_BIG_TIFF_BYTES = 2**32 - 2**28


class _Grids(NamedTuple):
    """Of some assembled images: how many, the largest area and width, and how many lack an edge."""

    n_images: int = 0
    largest: int = 0
    widest: int = 0
    cropped: int = 0

    def merged(self, other: "_Grids") -> "_Grids":
        return _Grids(
            self.n_images + other.n_images,
            max(self.largest, other.largest),
            max(self.widest, other.widest),
            self.cropped + other.cropped,
        )


class ImageFilesJob(Job):
    """Write each of `rows` as a file in the folder `output`, or with `assemble` each source image.

    The store gives their origins. Values are written as they are. An assembled image is the rectangle that
    its grid of patches covers.
    """

    def __init__(
        self, store: Store, rows: Rows, output: Location, *, format: str, assemble: bool, overwrite: bool
    ) -> None:
        _check_format(rows, format)
        if assemble and not Origins.of(store).are_placed:
            raise InputError(f"{store} does not record where its patches came from; leave out `assemble`")
        self._store, self._rows, self._format, self._assemble = store, rows, format, assemble
        work = {"input": store.fingerprint, "format": format, "assemble": assemble}
        self.destination = FolderDestination(output, work, overwrite=overwrite, reads=[store])

    def plan(self) -> Needs:
        rows, is_png = self._rows, self._format == "png"
        self._counts = {"n_patches": rows.n_rows, "n_files": rows.n_rows}
        task_bytes = 8 * max(BLOCK_BYTES, rows.block_bytes)
        if self._assemble:
            grids, value_bytes = _measure(self._store, rows), rows.n_channels * rows.dtype.itemsize
            task_bytes += grids.widest * (
                32 * rows.patch_shape[0] * rows.n_channels + 3 * _TILE * value_bytes
            )
            task_bytes += 3 * grids.largest * value_bytes if is_png else 0
            self._counts |= {"n_files": grids.n_images, "cropped": grids.cropped}
        cure = "use `format='tiff'`" if is_png else ""
        self._plan = plan_memory("writing images", task_bytes=task_bytes, cure=cure)
        n_files = self._counts["n_files"]
        return Needs(
            bytes=_LEAST_FILE_BYTES * n_files, files=n_files, cure="write a store with `format='zarr'`"
        )

    def work(self, output: Files) -> Summary:
        store, rows, writer = self._store, self._rows, _Writer(output, self._format, self._rows)
        work: Callable[[Block], None] = writer.write_patches
        if self._assemble:
            work = functools.partial(
                writer.write_assembled, [store[name] for name in PLACE], source_stems(store)
            )
        block_rows = store["source"].chunk_rows if self._assemble else rows.block_rows
        run_pass(Source(rows.n_rows, block_rows), work, title="writing images", plan=self._plan)
        return {**self._counts, "format": self._format, "output": str(self.destination)}


def fits_png(rows: Rows) -> bool:
    return rows.dtype in (np.uint8, np.uint16) and rows.n_channels <= 4


def _check_format(rows: Rows, format: str) -> None:
    if len(rows.patch_shape) < 2:
        raise InputError(
            "these patches are flat rows, with no height and width; write them with `format='zarr'`"
        )
    if format == "png" and not fits_png(rows):
        raise InputError(
            f"PNG cannot hold {rows.n_channels}-channel {rows.dtype} pixels unchanged; use `format='tiff'`"
        )


def source_stems(store: Store | Mapping[str, ChunkedArray]) -> list[str]:
    """Return for each source a name that is safe and unlike the others, to be formatted with a page."""
    stems = []
    for name in store["files"].read():
        base = name.replace(MEMBER_SEPARATOR, "/").rpartition("/")[2].removesuffix(".gz")
        stem = re.sub(r"(\.ome)?\.\w+$", "", base)
        stems.append(
            re.sub(r"[^\w-]+", "_", stem).strip("_-").encode()[:150].decode(errors="ignore") or "image"
        )
    # No stem has a dot, so a number after one cannot collide with another file's name.
    uses = Counter(stem.casefold() for stem in stems)
    stems = [stem if uses[stem.casefold()] == 1 else f"{stem}.{index}" for index, stem in enumerate(stems)]
    pages = np.bincount(store["image_source"].read(), store["image_pages"].read(), len(stems))
    return [stem + ".page{:05}" * bool(count > 1) for stem, count in zip(stems, pages, strict=True)]


def _measure(store: Store, rows: Rows) -> _Grids:
    """Check that every image's patches form a grid."""
    origins, sources = [store[name] for name in PLACE], Sources(store)
    work = functools.partial(_measure_block, origins, rows.patch_shape[:2], sources, sources.tiling(_TILE))
    try:
        return run_pass(
            Source(rows.n_rows, origins[0].chunk_rows), work, _Grids.merged, title="finding grids", minor=True
        )
    except NoGridError as error:
        raise InputError(
            f"the patches of {store['files'].take(error.args)[0]} do not form a grid without gaps; "
            "leave out `assemble`, or ingest a full grid with a stride of at most the size, "
            "filling any holes with `nodata=VALUE` rather than dropping them"
        ) from None


def _measure_block(
    origins: list[StoredArray], size: tuple[int, ...], sources: Sources, tiling: Tiling, block: Block
) -> _Grids:
    grids = [(grid.source, grid.page, *grid.shape) for grid in grids_starting_in(block, origins, size)]
    files, pages, heights, widths = np.array(grids, np.int64).reshape(-1, 4).T
    is_cropped = tiling.shapes_of(sources.numbers(files, pages)).prod(axis=1) > heights * widths
    return _Grids(
        len(grids), int((heights * widths).max(initial=0)), int(widths.max(initial=0)), int(is_cropped.sum())
    )


@dataclass(frozen=True)
class _Writer:
    files: Files
    format: str
    rows: Rows

    def write_patches(self, block: Block) -> None:
        digits, n_rows = len(str(self.rows.n_rows - 1)), self.rows.n_rows
        stems = [f"patch-{row:0{digits}}" for row in range(block.start, block.stop)]
        if n_rows > _FILES_PER_FOLDER:
            stems = [
                f"{row - row % _FILES_PER_FOLDER:0{digits}}/{stem}"
                for row, stem in enumerate(stems, block.start)
            ]
        if missing := self._missing(block, stems):
            height, width = self.rows.patch_shape[:2]
            patches = self.rows.read(block.index).reshape(len(block), height, width, -1)
            for index, name in missing:
                self._write(name, (height, width), [patches[index]])

    def write_assembled(self, origins: list[StoredArray], names: list[str], block: Block) -> None:
        grids = list(grids_starting_in(block, origins, self.rows.patch_shape[:2]))
        patches = Chunks(self.rows.read, self.rows.block_rows)
        for index, name in self._missing(block, [names[each.source].format(each.page) for each in grids]):
            bands = assemble_bands(grids[index], patches, self.rows.n_channels, self.rows.dtype)
            self._write(name, grids[index].shape, bands)

    def _missing(self, block: Block, stems: list[str]) -> list[tuple[int, str]]:
        """Record the names as this export's, and return those that are still to be written."""
        names = [f"{stem}.{self.format[:3]}" for stem in stems]
        missing = set(self.files.missing(block.index, names))
        return [(index, name) for index, name in enumerate(names) if name in missing]

    def _write(self, name: str, shape: tuple[int, int], bands: Iterable[np.ndarray]) -> None:
        with self.files.folder.writing(name) as path:
            if self.format == "png":
                Path(path).write_bytes(imagecodecs.png_encode(np.concatenate(list(bands))))
            else:
                write_plain_tiff(path, (*shape, self.rows.n_channels), self.rows.dtype, bands)


def write_plain_tiff(
    path: str, shape: tuple[int, int, int], dtype: np.dtype, bands: Iterable[np.ndarray], **options: Any
) -> None:
    (height, width, channels), is_large = shape, max(shape[:2]) > 4 * _TILE
    rows = in_blocks(iter(bands), (min(_TILE, height - top) for top in range(0, height, _TILE)))
    tiles = (band[:, left : left + _TILE] for band in rows for left in range(0, width, _TILE))
    stored = shape if channels > 1 else shape[:2]
    tifffile.imwrite(
        path,
        tiles if is_large else np.concatenate(list(bands)).reshape(stored),
        shape=stored,
        dtype=dtype,
        tile=(_TILE, _TILE) if is_large else None,
        photometric="rgb" if channels == 3 else "minisblack",
        planarconfig="contig" if channels > 1 else None,
        extrasamples=["unspecified"] * (channels - 1) if channels not in (1, 3) else None,
        compression="zlib",
        bigtiff=math.prod(shape) * dtype.itemsize > _BIG_TIFF_BYTES,
        metadata=None,
        maxworkers=1,
        **options,
    )
