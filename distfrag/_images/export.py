"""Writing patches, or the images that they make up, as PNG or TIFF files."""

import contextlib
import functools
import json
import os
import re
import tempfile
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec
import imagecodecs
import numpy as np
import tifffile

from distfrag._engine.blocks import Block, Source
from distfrag._engine.memory import plan_memory
from distfrag._engine.passes import run_pass
from distfrag._engine.rows import Rows
from distfrag._errors import InputError, StoreError
from distfrag._images.access import MEMBER_SEPARATOR
from distfrag._images.assemble import Chunks, Grid, NoGridError, assemble_bands, grids_starting_in
from distfrag._images.find import EXPORT_RECORDS
from distfrag._parameters import one_of
from distfrag._storage.arrays import BLOCK_BYTES, StoredArray
from distfrag._storage.folder import Folder, Location, RemoteFolder, folder_at
from distfrag._storage.patches import ORIGINS
from distfrag._storage.store import Store

_MANIFEST = f"{EXPORT_RECORDS}/export.json"
_FILES_PER_FOLDER = 10_000
_TILE = 256
_BIG_TIFF_BYTES = 2**32 - 2**28


def write_images(
    store: Store,
    output: Location,
    *,
    format: str = "png",
    assemble: bool = False,
    overwrite: bool = False,
    rows: Rows | None = None,
) -> dict[str, Any]:
    """Write each patch as a file in the folder `output`, or with `assemble` each source image.

    `rows` are the patches, by default the store's own; the store gives their origins. Values are
    written as they are. An assembled image is the rectangle that its grid of patches covers.
    """
    format = one_of("format", "tiff" if format == "tif" else format, ("png", "tiff"))
    rows = rows or Rows(store["patches"], block_rows=store["patches"].chunk_rows)
    _check_format(rows, format)
    if assemble and not all(name in store for name in (*ORIGINS, "files")):
        raise InputError(f"{store} does not record where its patches came from; leave out --assemble")
    writer = _Writer(folder_at(output), format, rows)
    summary = {
        "n_patches": rows.n_rows,
        "n_files": rows.n_rows,
        "format": format,
        "output": str(writer.folder),
    }
    work: Any = writer.write_patches
    task_bytes = 8 * max(BLOCK_BYTES, rows.block_bytes)
    if assemble:
        origins = [store[name] for name in ORIGINS]
        n_images, largest, widest, cropped = _measure(store, origins, rows)
        value_bytes = rows.n_channels * rows.dtype.itemsize
        task_bytes += widest * (32 * rows.patch_shape[0] * rows.n_channels + 3 * _TILE * value_bytes)
        task_bytes += 3 * largest * value_bytes if format == "png" else 0
        summary |= {"n_files": n_images, "cropped": cropped}
        work = functools.partial(writer.write_assembled, origins, _stems(store))
    plan = plan_memory("writing images", task_bytes=task_bytes, cure="use --format tiff" * (format == "png"))
    _claim(writer.folder, {"input": store.fingerprint, "format": format, "assemble": assemble}, overwrite)
    block_rows = store["source"].chunk_rows if assemble else rows.block_rows
    run_pass(Source(rows.n_rows, block_rows), work, title="writing images", plan=plan)
    writer.folder.remove("_work")
    return summary


def fits_png(rows: Rows) -> bool:
    return rows.dtype in (np.uint8, np.uint16) and rows.n_channels <= 4


def _check_format(rows: Rows, format: str) -> None:
    if len(rows.patch_shape) < 2:
        raise InputError(
            "these patches are flat rows, with no height and width; write them with --format zarr"
        )
    if format == "png" and not fits_png(rows):
        raise InputError(
            f"PNG cannot hold {rows.n_channels}-channel {rows.dtype} pixels unchanged; use --format tiff"
        )


def _claim(folder: Folder, work: dict[str, Any], overwrite: bool) -> None:
    """Take a folder that is empty or holds this same work. `overwrite` removes only what an export wrote."""
    manifest = folder.read(_MANIFEST)
    if manifest is None and (
        folder.is_file() or set(folder.names()) - {".DS_Store", "_work", EXPORT_RECORDS}
    ):
        raise StoreError(f"{folder} exists and holds other files; choose a new or empty folder")
    content = json.dumps(work).encode()
    if manifest is not None and overwrite:
        for record in folder_at(folder.path(EXPORT_RECORDS)).names():
            if record.endswith(".txt"):
                for name in (folder.read(f"{EXPORT_RECORDS}/{record}") or b"").decode().splitlines():
                    if re.fullmatch(r"(\d+/)?\w[\w.-]*\.(png|tif)", name):
                        folder.remove(name)
                        folder.remove_if_empty(os.path.dirname(name) or EXPORT_RECORDS)
                folder.remove(f"{EXPORT_RECORDS}/{record}")
    elif manifest not in (None, content):
        raise StoreError(f"{folder} holds images from other work; pass --overwrite or choose another output")
    folder.write(_MANIFEST, content)


def _stems(store: Store) -> list[tuple[str, bool]]:
    """Return for each source a name that is safe and unlike the others, and whether it has pages."""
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
    return list(zip(stems, (pages > 1).tolist(), strict=True))


def _measure(store: Store, origins: list[StoredArray], rows: Rows) -> tuple[int, int, int, int]:
    """Check every grid. Return their number, largest area and width, and how many are cropped."""
    source, page, heights, widths = (
        store[f"image_{name}"].read().astype(np.int64) for name in ("source", "first_page", "height", "width")
    )
    work = functools.partial(
        _measure_block, origins, rows.patch_shape[:2], source << 32 | page, heights, widths
    )
    try:
        return run_pass(
            Source(rows.n_rows, origins[0].chunk_rows), work, _merge, title="finding grids", minor=True
        )
    except NoGridError as error:
        raise InputError(
            f"the patches of {store['files'].take(error.args)[0]} do not form a grid without gaps; "
            "leave out --assemble, or ingest a full grid with a stride of at most the size, "
            "filling any holes with --nodata VALUE rather than dropping them"
        ) from None


def _measure_block(
    origins: list[StoredArray],
    size: Any,
    keys: np.ndarray,
    heights: np.ndarray,
    widths: np.ndarray,
    block: Block,
) -> tuple[int, int, int, int]:
    total = (0, 0, 0, 0)
    for grid in grids_starting_in(block, origins, size):
        stack = np.searchsorted(keys, grid.source << 32 | grid.page, side="right") - 1
        height, width = grid.shape
        total = _merge(
            total, (1, height * width, width, int((height, width) != (heights[stack], widths[stack])))
        )
    return total


def _merge(a: tuple[int, int, int, int], b: tuple[int, int, int, int]) -> tuple[int, int, int, int]:
    return a[0] + b[0], max(a[1], b[1]), max(a[2], b[2]), a[3] + b[3]


@dataclass(frozen=True)
class _Writer:
    folder: Folder
    format: str
    rows: Rows

    def write_patches(self, block: Block) -> None:
        digits, n_rows = len(str(self.rows.n_rows - 1)), self.rows.n_rows
        stems = [
            f"{row - row % _FILES_PER_FOLDER:0{digits}}/" * (n_rows > _FILES_PER_FOLDER)
            + f"patch-{row:0{digits}}"
            for row in range(block.start, block.stop)
        ]
        if missing := self._missing(block, stems):
            height, width = self.rows.patch_shape[:2]
            patches = self.rows.read(block.index).reshape(len(block), height, width, -1)
            for index, name in missing:
                self._write(name, (height, width), [patches[index]])

    def write_assembled(
        self, origins: list[StoredArray], names: list[tuple[str, bool]], block: Block
    ) -> None:
        def stem(grid: Grid) -> str:
            name, has_pages = names[grid.source]
            return f"{name}.page{grid.page:05}" if has_pages else name

        height, width = self.rows.patch_shape[:2]
        grids = list(grids_starting_in(block, origins, (height, width)))
        patches = Chunks(self.rows.read, self.rows.block_rows)
        for index, name in self._missing(block, list(map(stem, grids))):
            bands = assemble_bands(grids[index], patches, self.rows.n_channels, self.rows.dtype)
            self._write(name, grids[index].shape, bands)

    def _missing(self, block: Block, stems: list[str]) -> list[tuple[int, str]]:
        """Record the names as this export's, and return those that are still to be written."""
        names = [f"{stem}.{self.format[:3]}" for stem in stems]
        record = f"{EXPORT_RECORDS}/{block.index}.txt"
        system, root = fsspec.url_to_fs(self.folder.location)
        is_there = [system.exists(f"{root}/{name}") for name in names]
        if names and self.folder.read(record) is None:
            if any(is_there):
                name = self.folder.path(names[is_there.index(True)])
                raise StoreError(
                    f"{name} exists and was not written by distfrag; move it or choose another output"
                )
            self.folder.write(record, "\n".join(names).encode())
        return [(index, name) for index, name in enumerate(names) if not is_there[index]]

    def _write(self, name: str, shape: tuple[int, int], bands: Iterable[np.ndarray]) -> None:
        with self._draft(name) as path:
            if self.format == "png":
                Path(path).write_bytes(imagecodecs.png_encode(np.concatenate(list(bands))))
            else:
                _write_tiff(path, (*shape, self.rows.n_channels), self.rows.dtype, bands)

    @contextlib.contextmanager
    def _draft(self, name: str) -> Iterator[str]:
        """Give a local path to write, and then put that file in its place whole."""
        is_remote, target = isinstance(self.folder, RemoteFolder), self.folder.path(name)
        drafts = tempfile.gettempdir() if is_remote else self.folder.path(EXPORT_RECORDS)
        draft = f"{drafts}/{uuid.uuid4().hex}.tmp"
        try:
            yield draft
            if is_remote:
                system, path = fsspec.url_to_fs(target)
                system.put_file(draft, path)
            else:
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.replace(draft, target)
        finally:
            Path(draft).unlink(missing_ok=True)


def _write_tiff(path: str, shape: tuple[int, int, int], dtype: np.dtype, bands: Iterable[np.ndarray]) -> None:
    is_large = max(shape[:2]) > 4 * _TILE
    tifffile.imwrite(
        path,
        _tiles(bands)
        if is_large
        else np.concatenate(list(bands)).reshape(shape if shape[2] > 1 else shape[:2]),
        shape=shape if shape[2] > 1 else shape[:2],
        dtype=dtype,
        tile=(_TILE, _TILE) if is_large else None,
        photometric="rgb" if shape[2] == 3 else "minisblack",
        planarconfig="contig" if shape[2] > 1 else None,
        extrasamples=["unspecified"] * (shape[2] - 1) if shape[2] not in (1, 3) else None,
        compression="zlib",
        bigtiff=shape[0] * shape[1] * shape[2] * dtype.itemsize > _BIG_TIFF_BYTES,
        metadata=None,
        maxworkers=1,
    )


def _tiles(bands: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    def across(rows: np.ndarray) -> Iterator[np.ndarray]:
        return (rows[:, left : left + _TILE] for left in range(0, rows.shape[1], _TILE))

    waiting: list[np.ndarray] = []
    for band in bands:
        waiting.append(band)
        if sum(map(len, waiting)) >= _TILE:
            rows = np.concatenate(waiting)
            full = len(rows) - len(rows) % _TILE
            for top in range(0, full, _TILE):
                yield from across(rows[top : top + _TILE])
            waiting = [rows[full:].copy()]
    if sum(map(len, waiting)):
        yield from across(np.concatenate(waiting))
