"""The first stage of `clean`: each image is decoded once, for a thumbnail, landmarks and measures."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from distfrag._answers.cleaning.flaws import MEASURES, measure
from distfrag._answers.cleaning.landmarks import LANDMARK, MOST_LANDMARKS, find_landmarks
from distfrag._answers.cleaning.options import ThumbnailReading
from distfrag._data.files.access import Entry, Opener
from distfrag._data.files.cells import read_reduced, reading_bytes
from distfrag._data.files.failures import BadFileError, printable, reason_for
from distfrag._data.files.formats.header import Header
from distfrag._data.files.formats.pictures import jpeg_step
from distfrag._data.files.options import IngestOptions
from distfrag._data.files.pixels import full_scale
from distfrag._data.files.settings import Settings
from distfrag._data.images.store import Sources
from distfrag._data.ingest.layout import Layout
from distfrag._data.ingest.patches import IngestJob
from distfrag._data.ingest.scan import opening_bytes
from distfrag._data.ingest.survey import Survey
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.job import Needs
from distfrag._runtime.limits import stop_if_abandoned
from distfrag._runtime.memory import plan_memory
from distfrag._runtime.options import Location, Summary
from distfrag._runtime.passes import run_pass
from distfrag._runtime.stores.arrays import TEXT, StoredArray
from distfrag._runtime.stores.output import Output

KIND = "thumbnails"
SIDE = 128  # A thumbnail has the image's shape, and at most the area of this square.
BLOCK_BYTES = 8 << 20
BYTES_PER_IMAGE = 1500  # On the driver: its name and header, its measures, and a few pairs.

_LANDMARK_BYTES = MOST_LANDMARKS * LANDMARK.itemsize
_LEAST_BLOCKS, _LEAST_BLOCK_PIXELS = 32, 20_000_000
_FACTS = ("n_images", "n_files", "formats", "passed_over", "skipped")


def thumbnail_shape(height: int, width: int) -> tuple[int, int]:
    factor = min(1, SIDE / math.sqrt(height * width))
    rows, columns = (min(max(2, int(factor * length)), SIDE * SIDE // 2) for length in (height, width))
    return rows, columns


def _resized(plane: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """`shape` is the image's own. The last pixels of a reduced plane may stand for fewer than the others."""
    factor = -(-min(shape) // min(plane.shape))
    height, width = (
        min(reduced, length / factor) for reduced, length in zip(plane.shape, shape, strict=True)
    )
    size = thumbnail_shape(*shape)[::-1]
    return np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR, (0, 0, width, height)))


def shrunk(pixels: np.ndarray, header: Header) -> tuple[np.ndarray, float, float]:
    """Return a grey page's thumbnail, and the shares of white that its 0 and its 255 stand for."""
    if pixels.dtype == np.uint8 and header.bits == 8:
        return _resized(pixels, header.shape), 0.0, 1.0
    is_known = np.isfinite(pixels)
    known = pixels[is_known].astype(np.float64) / full_scale(header) if is_known.any() else np.zeros(1)
    plane = np.where(is_known, pixels / full_scale(header), np.median(known)).clip(-1e30, 1e30)
    small = _resized(plane.astype(np.float32), header.shape)
    low, high = float(small.min()), float(small.max())  # Deep images seldom fill their range.
    return np.rint((small - low) / (high - low or 1) * 255).astype(np.uint8), low, high


class _Sheet:
    """A block of the store as it is filled."""

    def __init__(self, n_images: int, n_pixels: int) -> None:
        self.thumbnails = np.zeros((n_images, n_pixels), np.uint8)
        self.landmarks = np.zeros((n_images, MOST_LANDMARKS), LANDMARK)
        self.measures, self.failures = np.zeros(n_images, MEASURES), np.full(n_images, "", object)

    def add(self, row: int, pixels: np.ndarray, header: Header, step: float) -> None:
        small, low, high = shrunk(pixels[..., 0], header)
        thumbnail = self.thumbnails[row, : small.size].reshape(small.shape)
        thumbnail[:] = small
        find_landmarks(thumbnail, self.landmarks[row])
        darkest, brightest, white, black, sharpness = measure(thumbnail)
        tones = (low + (high - low) * tone / 255 for tone in (darkest, brightest))
        facts = header.height * header.width, not header.is_rgb, step
        self.measures[row] = (
            *small.shape,
            *facts,
            *tones,
            white * (high >= 0.98),
            black * (low <= 0.02),
            sharpness,
        )

    def columns(self) -> dict[str, np.ndarray]:
        return {
            "thumbnails": self.thumbnails,
            "landmarks": self.landmarks.view(np.uint8),
            "measures": self.measures[:, None].view(np.float32),
            "failure": self.failures,
        }


@dataclass(frozen=True)
class _Reader:
    """Image i is page `pages[i]` of entry `files[i]`."""

    entries: Sequence[Entry]
    files: np.ndarray
    pages: np.ndarray
    settings: Settings
    arrays: Mapping[str, StoredArray]
    resumed: bool

    def _read(
        self, opener: Opener, file: int, pages: list[int]
    ) -> Iterator[tuple[np.ndarray, Header, float] | str]:
        """Yield each page with its header and JPEG step, or else why it cannot be read."""
        try:
            for _, header, pixels in read_reduced(opener, file, SIDE, self.settings, pages):
                yield pixels, header, jpeg_step(opener.read(file)) if header.format == "JPEG" else 0
        except Exception as error:  # Decoders raise many kinds.
            yield from itertools.repeat(str(reason_for(error, self.entries[file].name)))
        yield from itertools.repeat("it has changed since its header was read")

    def __call__(self, block: Block) -> None:
        if self.resumed and all(array.has_chunk(block.index) for array in self.arrays.values()):
            return
        sheet, pages = (
            _Sheet(len(block), self.arrays["thumbnails"].shape[1]),
            self.pages[block.start : block.stop].tolist(),
        )
        files, starts = (
            each.tolist() for each in np.unique(self.files[block.start : block.stop], return_index=True)
        )
        with Opener(self.entries) as opener:
            for file, start, stop in zip(opener.ahead(files), starts, [*starts[1:], len(block)], strict=True):
                found = self._read(opener, file, pages[start:stop])
                for row, page in zip(range(start, stop), found, strict=False):
                    stop_if_abandoned()
                    if isinstance(page, str):
                        sheet.failures[row] = page
                    else:
                        sheet.add(row, *page)
        for name, column in sheet.columns().items():
            self.arrays[name].write_chunk(block.index, column)


class ThumbnailsJob(IngestJob):
    """An ingest that takes images of any sizes and depths, and notes a bad file in its row and goes on."""

    def __init__(
        self, inputs: Sequence[Location], output: Location, options: ThumbnailReading, force: bool
    ) -> None:
        given = {
            name: getattr(options, name)
            for name in ("transparency", "axes", "exif", "keep_order", "max_pixels")
        }
        super().__init__(
            IngestOptions(inputs, output, size=1, nodata="drop", on_error="skip", force=force, **given)
        )
        self.destination.kind = KIND
        self.destination.settings |= {"size": None, "stride": None}

    @functools.cached_property
    def _survey(self) -> Survey:
        return Survey(self._listing, self._settings, self._max_pixels)

    @functools.cached_property
    def _layout(self) -> Layout:
        return self._survey.lay_out()

    @property
    def shape(self) -> tuple[int, int]:
        """The number of thumbnails, and the pixels of the largest."""
        layout = self._layout
        return layout.n_images, max(math.prod(thumbnail_shape(*header.shape)) for header in layout.kinds)

    def plan(self) -> Needs:
        layout, (n_images, n_pixels) = self._layout, self.shape
        row_bytes = n_pixels + _LANDMARK_BYTES
        n_blocks = max(1, min(_LEAST_BLOCKS, layout.n_chosen // _LEAST_BLOCK_PIXELS + n_images // 256))
        self._block_rows = min(BLOCK_BYTES // row_bytes, -(-n_images // n_blocks))

        def task_bytes(header: Header) -> int:
            file = layout.entries[layout.kinds[header].file].size if header.unit is None else 0
            if header.format == "JPEG":  # Only a progressive one is held at full size, as its coefficients.
                return 3 * file + 2 * header.channels * header.height * header.width
            return file + reading_bytes(header, self._settings)

        worst = max(layout.kinds, key=task_bytes)
        self._plan = plan_memory(
            f"reading {printable(layout.entries[layout.kinds[worst].file].name)}",
            driver_bytes=BYTES_PER_IMAGE * n_images,
            task_bytes=task_bytes(worst)
            + 2 * opening_bytes(layout.entries)
            + 4 * self._block_rows * row_bytes,
            cure="leave that file out, or clean fewer files at a time with `against`",
        )
        return Needs(
            bytes=n_images * (row_bytes + 3 * _LANDMARK_BYTES), files=4 * n_images / self._block_rows
        )

    def outlook(self) -> Summary:
        return {
            name: value for name, value in self._survey.summary(self._layout, 0).items() if name in _FACTS
        }

    def _write(self, output: Output) -> Summary:
        layout, (n_images, n_pixels) = self._layout, self.shape
        shapes = {
            "thumbnails": ((n_pixels,), "uint8", ["pixel"]),
            "landmarks": ((_LANDMARK_BYTES,), "uint8", ["byte"]),
            "measures": ((MEASURES.itemsize // 4,), "float32", ["measure"]),
            "failure": ((), TEXT, []),
        }
        arrays = {
            name: output.declare(name, (n_images, *shape), dtype, ["thumbnail", *dims], self._block_rows)
            for name, (shape, dtype, dims) in shapes.items()
        }
        files, pages = Sources(output).origins(np.arange(n_images))
        reader = _Reader(
            layout.entries, files, pages, replace(layout.settings, size=None), arrays, output.resumed
        )
        source = Source(n_images, self._block_rows)
        source.unit = "images"
        run_pass(source, reader, title="reading images", plan=self._plan, blocks_per_task=1)
        if all(failures := arrays["failure"].read()):
            name = printable(layout.entries[files[0]].name)
            raise BadFileError(f"no image can be read ({name}: {failures[0]}); check the files")
        return self.outlook()
