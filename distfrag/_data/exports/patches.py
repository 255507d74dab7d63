"""Writing patches, or the images that they make up, as PNG or TIFF files."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import tifffile

from distfrag._data.arrays import in_blocks
from distfrag._data.files.access import MEMBER_SEPARATOR
from distfrag._data.images.store import Sources
from distfrag._data.images.tiling import Tiling
from distfrag._data.images.windows import stretches
from distfrag._data.rows.arrays import Rows
from distfrag._data.rows.origins import PLACE, Origins
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job, Needs
from distfrag._runtime.memory import plan_memory
from distfrag._runtime.options import Summary
from distfrag._runtime.passes import gather_pass, run_pass
from distfrag._runtime.stores.arrays import BLOCK_BYTES, ChunkedArray
from distfrag._runtime.stores.folder import Location
from distfrag._runtime.stores.folder_destination import Files, FolderDestination
from distfrag._runtime.stores.store import Store

LEAST_FILE_BYTES = 4096  # A block of the file system.
_FILES_PER_FOLDER = 10_000
_TILE = 256
_BIG_TIFF_BYTES = 2**32 - 2**28


class _Piece(NamedTuple):
    """The patches of one source and page in one chunk of origins. The first is row `start` of the store."""

    origin: tuple[int, int]
    start: int
    tops: list[int]
    lefts: list[int]


class _Page(NamedTuple):
    """The patches of one image, from row `start` of the store on, and the `shape` that they cover."""

    source: int
    page: int
    start: int
    counts: tuple[int, ...]
    steps: tuple[int, ...]
    shape: tuple[int, ...]


class _Pages:
    """Finds the grids of patches of `size`. Those of an image come together, row by row."""

    def __init__(self, store: Store, size: tuple[int, ...]) -> None:
        self._origins, self._files, self._size = [store[name] for name in PLACE], store["files"], size
        self.blocks = Source(store["source"].shape[0], store["source"].chunk_rows)

    def _pieces(self, first_chunk: int) -> Iterator[_Piece]:
        for index in range(first_chunk, self.blocks.n_blocks):
            source, page, top, left = (array.read_chunk(index) for array in self._origins)
            for span in stretches(source.astype(np.int64) << 32 | page):
                origin = source[span.start], page[span.start]
                start = self.blocks.start_of(index) + span.start
                yield _Piece(origin, start, top[span].tolist(), left[span].tolist())

    def starting_in(self, block: Block) -> Iterator[_Page]:
        """Give each page whose first patch is in `block`. It may run on through later blocks."""
        for _, pieces in itertools.groupby(self._pieces(max(0, block.index - 1)), lambda piece: piece.origin):
            first = next(others := iter(pieces))
            if first.start >= block.stop:
                return
            if first.start >= block.start:
                yield self._fit(first, others)
            elif any(piece.start >= block.stop for piece in others):
                return  # One page covers the whole block.

    def _fit(self, first: _Piece, others: Iterable[_Piece]) -> _Page:
        tops, lefts, count = set(first.tops), set(first.lefts), len(first.tops)
        for piece in others:
            tops, lefts, count = tops.union(piece.tops), lefts.union(piece.lefts), count + len(piece.tops)
        axes = []
        for lines, size in zip((sorted(tops), sorted(lefts)), self._size, strict=True):
            step, *other_steps = {after - before for before, after in itertools.pairwise(lines)} or {size}
            if other_steps or step > size or count != len(tops) * len(lefts):
                raise InputError(
                    f"the patches of {self._files.take(first.origin[:1])[0]} do not form a grid without "
                    "gaps; leave out `assemble`, or ingest a full grid with a stride of at most the size, "
                    "filling any holes with `nodata=VALUE` rather than dropping them"
                )
            axes.append((len(lines), step, lines[-1] - lines[0] + size))
        counts, steps, shape = zip(*axes, strict=True)
        return _Page(*first.origin, first.start, counts, steps, shape)

    def measure(self, sources: Sources) -> list[int]:
        """Return how many images there are, how many lack an edge, and the largest area and width."""
        work = functools.partial(self._measure_block, sources, sources.tiling(_TILE))
        found = np.array(gather_pass(self.blocks, work, title="finding grids", minor=True))
        return [*found[:, :2].sum(axis=0).tolist(), *found[:, 2:].max(axis=0).tolist()]

    def _measure_block(self, sources: Sources, tiling: Tiling, block: Block) -> tuple[int, ...]:
        found = [(page.source, page.page, *page.shape) for page in self.starting_in(block)]
        files, pages, heights, widths = np.array(found, np.int64).reshape(-1, 4).T
        is_cropped = tiling.shapes_of(sources.numbers(files, pages)).prod(axis=1) > heights * widths
        return len(found), is_cropped.sum(), (heights * widths).max(initial=0), widths.max(initial=0)


def _assemble_bands(page: _Page, patches: Rows, read: Callable[[int], np.ndarray]) -> Iterator[np.ndarray]:
    """Give the image from the top down as (y, x, channel) bands. Overlapping patches are averaged.

    `read` gives the blocks of `patches`, and should keep the last.
    """
    (rows, columns), (step_y, step_x), (height, width) = page.counts, page.steps, patches.patch_shape[:2]
    channels, dtype = patches.n_channels, patches.dtype

    def row_of_patches(row: int) -> Iterator[np.ndarray]:
        start, stop = page.start + row * columns, page.start + (row + 1) * columns
        for index in range(start // patches.block_rows, -(-stop // patches.block_rows)):
            first = patches.start_of(index)
            yield read(index)[max(0, start - first) : stop - first].reshape(-1, height, width, channels)

    if page.steps == (height, width):
        for row in range(rows):
            yield np.concatenate(list(row_of_patches(row))).swapaxes(0, 1).reshape(height, -1, channels)
        return
    cover_y, cover_x = _cover(rows, step_y, height), _cover(columns, step_x, width)
    sums = np.zeros((height, page.shape[1], channels))
    for row in range(rows):
        left = 0
        for piece in row_of_patches(row):
            for x in range(width):
                sums[:, left + x :: step_x][:, : len(piece)] += piece[:, :, x].swapaxes(0, 1)
            left += len(piece) * step_x
        done = height if row == rows - 1 else step_y
        mean = sums[:done] / np.outer(cover_y[row * step_y :][:done], cover_x)[..., None]
        yield (mean if dtype.kind == "f" else np.floor(mean + 0.5)).astype(dtype)
        sums = np.concatenate([sums[done:], np.zeros_like(sums[:done])])


def _cover(count: int, step: int, size: int) -> np.ndarray:
    """Return how many patches lie over each position along one axis."""
    return np.convolve(np.bincount(step * np.arange(count)), np.ones(size, np.int64))


class ImageFilesJob(Job):
    """Write each of `rows` as a file in the folder `output`, or with `assemble` each source image.

    The store gives their origins. Values are written as they are. An assembled image is the rectangle that
    its grid of patches covers.
    """

    def __init__(
        self, store: Store, rows: Rows, output: Location, *, format: str, assemble: bool, overwrite: bool
    ) -> None:
        if len(rows.patch_shape) < 2:
            cure = "write them with `format='zarr'`"
            raise InputError(f"these patches are flat rows, with no height and width; {cure}")
        if format == "png" and not fits_png(rows):
            pixels = f"{rows.n_channels}-channel {rows.dtype} pixels"
            raise InputError(f"PNG cannot hold {pixels} unchanged; use `format='tiff'`")
        if assemble and not Origins.of(store).are_placed:
            raise InputError(f"{store} does not record where its patches came from; leave out `assemble`")
        self._store, self._rows, self._format = store, rows, format
        self._pages = _Pages(store, rows.patch_shape[:2]) if assemble else None
        work = {"input": store.fingerprint, "format": format, "assemble": assemble}
        self.destination = FolderDestination(output, work, overwrite=overwrite, reads=[store])

    def plan(self) -> Needs:
        rows, is_png = self._rows, self._format == "png"
        self._counts = {"n_patches": rows.n_rows, "n_files": rows.n_rows}
        task_bytes = 8 * max(BLOCK_BYTES, rows.block_bytes)
        if self._pages:
            n_images, cropped, largest, widest = self._pages.measure(Sources(self._store))
            value_bytes = rows.n_channels * rows.dtype.itemsize
            task_bytes += widest * (32 * rows.patch_shape[0] * rows.n_channels + 3 * _TILE * value_bytes)
            task_bytes += 3 * largest * value_bytes if is_png else 0
            self._counts |= {"n_files": n_images, "cropped": cropped}
        cure = "use `format='tiff'`" if is_png else ""
        self._plan = plan_memory("writing images", task_bytes=task_bytes, cure=cure)
        n_files = self._counts["n_files"]
        return Needs(LEAST_FILE_BYTES * n_files, n_files, cure="write a store with `format='zarr'`")

    def work(self, output: Files) -> Summary:
        writer = _Writer(output, self._format, self._rows)
        work: Callable[[Block], None] = writer.write_patches
        if self._pages:
            work = functools.partial(writer.write_assembled, self._pages, source_stems(self._store))
        blocks = self._pages.blocks if self._pages else self._rows.extent()
        run_pass(blocks, work, title="writing images", plan=self._plan)
        return {**self._counts, "format": self._format, "output": str(self.destination)}


def fits_png(rows: Rows) -> bool:
    return rows.dtype in (np.uint8, np.uint16) and rows.n_channels <= 4


def source_stems(store: Store | Mapping[str, ChunkedArray]) -> list[str]:
    """Return for each source a name that is safe and unlike the others, to be formatted with a page."""
    stems = []
    for name in store["files"].read():
        base = name.replace(MEMBER_SEPARATOR, "/").rpartition("/")[2].removesuffix(".gz")
        stem = re.sub(r"(\.ome)?\.\w+$", "", base)
        stem = re.sub(r"[^\w-]+", "_", stem).strip("_-")
        stems.append(stem.encode()[:150].decode(errors="ignore") or "image")
    # No stem has a dot, so a number after one cannot collide with another file's name.
    uses = Counter(stem.casefold() for stem in stems)
    stems = [stem if uses[stem.casefold()] == 1 else f"{stem}.{index}" for index, stem in enumerate(stems)]
    pages = np.bincount(store["image_source"].read(), store["image_pages"].read(), len(stems))
    return [stem + ".page{:05}" * bool(count > 1) for stem, count in zip(stems, pages, strict=True)]


@dataclass(frozen=True)
class _Writer:
    files: Files
    format: str
    rows: Rows

    def _stem(self, row: int) -> str:
        digits = len(str(self.rows.n_rows - 1))
        folder = f"{row - row % _FILES_PER_FOLDER:0{digits}}/" if self.rows.n_rows > _FILES_PER_FOLDER else ""
        return f"{folder}patch-{row:0{digits}}"

    def write_patches(self, block: Block) -> None:
        if missing := self._missing(block, map(self._stem, range(block.start, block.stop))):
            shape = self.rows.patch_shape[:2]
            patches = self.rows.read(block.index).reshape(len(block), *shape, -1)
            for index, name in missing:
                self._write(name, shape, [patches[index]])

    def write_assembled(self, pages: _Pages, stems: list[str], block: Block) -> None:
        found, read = list(pages.starting_in(block)), functools.lru_cache(1)(self.rows.read)
        for index, name in self._missing(block, (stems[each.source].format(each.page) for each in found)):
            self._write(name, found[index].shape, _assemble_bands(found[index], self.rows, read))

    def _missing(self, block: Block, stems: Iterable[str]) -> list[tuple[int, str]]:
        """Record the names as this export's, and return those that are still to be written."""
        names = [f"{stem}.{self.format[:3]}" for stem in stems]
        missing = set(self.files.missing(block.index, names))
        return [(index, name) for index, name in enumerate(names) if name in missing]

    def _write(self, name: str, shape: tuple[int, ...], bands: Iterable[np.ndarray]) -> None:
        with self.files.folder.writing(name) as path:
            if self.format == "png":
                Path(path).write_bytes(imagecodecs.png_encode(np.concatenate(list(bands))))
            else:
                write_plain_tiff(path, (*shape, self.rows.n_channels), self.rows.dtype, bands)


def write_plain_tiff(
    path: str, shape: tuple[int, ...], dtype: np.dtype, bands: Iterable[np.ndarray], **options: Any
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
