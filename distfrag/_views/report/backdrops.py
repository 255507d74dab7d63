"""Pictures of the source images: from their image store or, failing that, from their files."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from distfrag._data.images.store import Sources, StoredImages, reading_of
from distfrag._data.ingest.rereading import SourceFiles, SourcePage
from distfrag._data.rows.origins import Origins
from distfrag._runtime.blocks import Block
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import spare_bytes
from distfrag._runtime.passes import gather_pass
from distfrag._runtime.stores.store import Store
from distfrag._views.report.display import Bands, Tone, tone_of
from distfrag._views.report.found import image_stores, made_from
from distfrag._views.report.frames import Frame, Part, mean_colours, plan_frames, read_frames
from distfrag._views.report.paths import common_folder, path_from
from distfrag._views.report.wording import shorten

_FILE_PIXELS_IN_ALL = 4_000_000_000  # Decoded for one page, which bounds the time.
_BYTES_PER_READ_PIXEL = 24
_BATCH_CELLS = 6_000_000
_TONE_BLOCKS, _TONE_PIXELS = 32, 200_000
_SAME_PIXELS = ("channels", "log", "depth", "transparency", "resize", "axes", "nodata", "frame")


class Backdrop(NamedTuple):
    """A frame's eight-bit pixels, or why there are none."""

    pixels: np.ndarray | None
    reason: str = ""


class Origin(NamedTuple):
    """`file` is from the common folder. `page` is None for the only image of a file."""

    file: str
    page: int | None

    @property
    def short_name(self) -> str:
        name = shorten(self.file.rpartition("/")[2], 24)
        return name if self.page is None else f"{name}, page {self.page}"


def _is_source(images: Store, origins: Origins) -> bool:
    result, *others = origins.stores
    if others:
        return False
    if made_from(result, images) or result.fingerprint == images.fingerprint:
        return True
    reading = reading_of(images)
    return (
        result.inputs == images.inputs
        and all(origins.reading.get(name) == reading.get(name) for name in _SAME_PIXELS)
        and len(origins.images) == len(Sources(images))
    )


def _find_images(origins: Origins, nearby: Sequence[Store]) -> StoredImages | None:
    """Return the image store that a result came from: by its fingerprint, whatever its name."""
    result = origins.stores[0]
    stores = image_stores(result, [result, *nearby])
    return next((StoredImages(store) for store in stores if _is_source(store, origins)), None)


def _some_pixels(count: int, block: Block) -> np.ndarray:
    parts = []
    for tile in block.data:
        values = tile.pixels.reshape(-1, tile.pixels.shape[-1])
        at = np.linspace(0, len(values) - 1, -(-count // len(block.data))).astype(np.int64)
        parts.append(values[at if tile.valid is None else at[tile.valid.ravel()[at]]])
    return np.concatenate(parts)


def _tone_for(images: StoredImages, bands: Bands) -> Tone:
    blocks = np.unique(np.linspace(0, images.tiling.n_blocks - 1, _TONE_BLOCKS).astype(np.int64)).tolist()
    count = min(_TONE_PIXELS, 4 * _TONE_PIXELS // images.n_channels) // len(blocks)
    parts = gather_pass(
        images.tiles(),
        functools.partial(_some_pixels, count),
        blocks=blocks,
        title="choosing the display range",
        minor=True,
        plan=plan_frames(images),
    )
    return tone_of(np.concatenate(parts), images.dtype, bands)


class Backdrops:
    """The images that a store speaks of, numbered by file and then by page.

    Without a `tone`, one is fitted to the images, which for files is when the first is read.
    """

    def __init__(
        self, origins: Origins, nearby: Sequence[Store], bands: Bands, tone: Tone | None = None
    ) -> None:
        self._origins, self._bands, self._decoded = origins, bands, 0
        self.sources, self._stored = origins.images, _find_images(origins, nearby)
        self._shapes = np.column_stack(
            [origins.tables[f"image_{side}"].read() for side in ("height", "width")]
        )
        self._folder = common_folder(origins.tables["files"])
        self.tone, self.n_channels = tone, 0
        if self._stored is not None:
            self.tone, self.n_channels = tone or _tone_for(self._stored, bands), self._stored.n_channels

    def __len__(self) -> int:
        return len(self.sources)

    def whole(self, image: int) -> Frame:
        return Frame(int(image), 0, 0, *self._shapes[self.sources.stacks(image)].tolist())

    def origins(self, images: Sequence[int]) -> list[Origin]:
        numbers = np.array(images, np.int64)
        files, pages = self.sources.origins(numbers)
        following = self.sources.origins(np.minimum(numbers + 1, len(self) - 1))[0]
        has_pages = (pages > 0) | ((following == files) & (numbers + 1 < len(self)))
        names = self._origins.tables["files"].take(files)
        return [
            Origin(shorten(path_from(self._folder, name), 300), int(page) if is_paged else None)
            for name, page, is_paged in zip(names, pages, has_pages, strict=True)
        ]

    def read(self, frames: Sequence[Frame]) -> Iterator[Backdrop]:
        """Yield the frames' pictures, holding few at once. Give the frames of one image in a row."""
        if self._stored is None:
            yield from self._from_files(frames)
            return
        assert self.tone is not None
        totals = itertools.accumulate(frame.n_cells for frame in frames)
        for _, batch in itertools.groupby(
            zip(totals, frames, strict=True), lambda pair: pair[0] // _BATCH_CELLS
        ):
            shrink = functools.partial(mean_colours, self.tone)
            yield from map(Backdrop, read_frames(self._stored, [frame for _, frame in batch], shrink))

    def _from_files(self, frames: Sequence[Frame]) -> Iterator[Backdrop]:
        if "transparency" not in self._origins.reading:
            yield from [Backdrop(None, "its patch store was not found")] * len(frames)
            return
        sources, pages = self.sources.origins(np.array([frame.image for frame in frames], np.int64))
        files = SourceFiles(self._origins, sources.tolist())
        places = zip(sources.tolist(), pages.tolist(), strict=True)
        for place, pairs in itertools.groupby(zip(places, frames, strict=True), lambda pair: pair[0]):
            some = [frame for _, frame in pairs]
            try:
                with files.open(*place) as page:
                    read = self._from_page(page, sorted(set(some)))
            except InputError:
                read = dict.fromkeys(some, Backdrop(None, "it has gone or changed since it was ingested"))
            for frame in some:
                values, reason = read[frame]
                yield Backdrop(None, reason) if values is None else self._shrunk(values, frame)

    def _from_page(self, page: SourcePage, frames: list[Frame]) -> dict[Frame, Backdrop]:
        """Return the file's own values, at about twice the frames' resolution so that means can be taken."""
        read, undecoded = {}, self.whole(frames[0].image).n_cells
        for frame in frames:
            step = max(1, frame.step // 2)
            n_decoded = frame.height * frame.width if page.is_tiled else undecoded
            held = page.reading_bytes + _BYTES_PER_READ_PIXEL * frame._replace(step=step).n_cells
            if self._decoded + n_decoded > _FILE_PIXELS_IN_ALL:
                read[frame] = Backdrop(None, "a report decodes at most four billion pixels of files")
            elif held > spare_bytes() // 2:
                read[frame] = Backdrop(None, "it did not fit in the memory allowed")
            else:
                read[frame], undecoded = Backdrop(page.read(frame.box, step)), 0
                self._decoded += n_decoded
        return read

    def _shrunk(self, values: np.ndarray, frame: Frame) -> Backdrop:
        self.n_channels = values.shape[2]
        if self.tone is None:
            some = values.reshape(-1, self.n_channels)[:: -(-values[..., 0].size // _TONE_PIXELS)]
            self.tone = tone_of(some[np.isfinite(some).all(axis=1)], values.dtype, self._bands)
        step = max(1, round(max(values.shape[:2]) / max(frame.shape)))
        return Backdrop(mean_colours(self.tone, Part.of(values, None, 0, 0, step)))


def tone_note(origins: Origins, tone: Tone | None, n_channels: int) -> str:
    logarithms = " Values are logarithms." if origins.reading.get("log") else ""
    return "" if tone is None else tone.describe(n_channels) + logarithms
