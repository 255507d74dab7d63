"""Numbering every window of every image without listing them, and choosing among them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from distfrag._data.files import pixels
from distfrag._data.files.access import Entry
from distfrag._data.files.cells import CELL_PIXELS, framed
from distfrag._data.files.failures import printable
from distfrag._data.files.formats.header import Contents, Header
from distfrag._data.files.settings import Settings
from distfrag._data.images.windows import Grid, Places
from distfrag._runtime.errors import InputError

_DRAWS_PER_STRATUM = 4096
_HYPERGEOMETRIC_LIMIT = 10**9  # NumPy's.


class Run(NamedTuple):
    """Consecutive `pages` of one stack of one file, or small files that differ only in place."""

    file: int
    n_files: int
    header: Header
    pages: range  # They count from the stack's first.

    @property
    def n_pages(self) -> int:
        return self.n_files * len(self.pages)

    @property
    def first_page(self) -> int:
        return self.header.first_page + self.pages.start


def is_small_picture(header: Header) -> bool:
    is_plain = (header.format in ("PNG", "JPEG") or header.is_plain) and not header.masked
    return is_plain and header.height * header.width * header.weight <= CELL_PIXELS // 4


def _are_alike(first: Header, other: Header) -> bool:
    return first == other or (first._replace(placement=other.placement) == other and bool(first.placement))


def _spans_of(header: Header, wanted: Sequence[int] | None) -> list[range]:
    """Return the stretches of a stack's pages that are wanted. None stands for all."""
    if wanted is None:
        return [range(header.n_pages)]
    pages = np.intersect1d(np.subtract(wanted, header.first_page), np.arange(header.n_pages))
    stretches = np.split(pages, np.flatnonzero(np.diff(pages) > 1) + 1)
    return [range(int(each[0]), int(each[-1]) + 1) for each in stretches if len(each)]


def group_runs(
    entries: Sequence[Entry], contents: Sequence[Contents], pages: Mapping[str, Sequence[int]]
) -> list[Run]:
    """`pages` holds those that are wanted of some files, by their names."""
    runs, start = [], 0
    while start < len(contents):
        headers, stop, wanted = contents[start].headers, start + 1, pages.get(entries[start].name)
        if is_small_picture(headers[0]):
            wanted = None
            while stop < len(contents) and _are_alike(headers[0], contents[stop].headers[0]):
                stop += 1
        runs += [Run(start, stop - start, each, span) for each in headers for span in _spans_of(each, wanted)]
        start = stop
    return runs


class Layout(Grid):
    """The chosen windows of all runs, numbered by file, page, row and column."""

    def __init__(self, entries: Sequence[Entry], runs: Sequence[Run], settings: Settings) -> None:
        self.entries, self.runs, self.settings = entries, runs, settings
        frames = np.array([framed(run.header, settings) for run in runs], np.int64)
        extents = frames[:, 2:] - frames[:, :2]
        if not len(fitting := np.flatnonzero((extents >= (settings.size or 1)).all(axis=1))):
            raise self._nothing_fits(extents)
        self.kinds: dict[Header, Run] = {}  # Those with room for a patch, each with its first run.
        for number in fitting.tolist():
            self.kinds.setdefault(runs[number].header, runs[number])
        self.may_have_holes = any(pixels.may_have_holes(header, settings) for header in self.kinds)
        if not settings.size:
            cure = "pass `size` to cut patches of one size, or `resize`"
            self._check_same("sizes", self._framed_size, cure)

        pages, header = np.array([run.n_pages for run in runs], np.int64), runs[fitting[0]].header
        size, stride = settings.size or extents[fitting[0]].tolist(), settings.stride or (1, 1)
        pixel_type = pixels.count_channels(header, settings), pixels.store_type(header, settings)
        super().__init__(pages, extents, size, stride, *pixel_type)
        self.n_images, self._draws = int(pages[fitting].sum()), None
        self._first_pages = np.array([(run.file, run.first_page, len(run.pages)) for run in runs], np.int64)
        if settings.samples:
            self._draws = Draws(self.n_chosen, settings.samples, settings.seed)
            self.n_chosen = self.n_kept = settings.samples

    def chosen(self, start: int, stop: int) -> Places:
        places = self.locate(self._draws.take(start, stop) if self._draws else np.arange(start, stop))
        top, left = (self.settings.frame or (0, 0))[:2]
        return places.counted_from(0, -top, -left)

    def runs_of(self, images: ArrayLike) -> Any:
        return np.searchsorted(self.first_images, images, side="right") - 1

    def origins(self, images: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        """Return each image's place among the entries, and its page."""
        runs = self.runs_of(images)
        first_file, first_page, n_pages = self._first_pages.take(runs, axis=0).T
        files, pages = np.divmod(images - self.first_images[runs], n_pages)
        return first_file + files, first_page + pages

    def file_of(self, image: int) -> str:
        return printable(self.entries[int(self.origins(image)[0])].name)

    def _name(self, run: Run) -> str:
        page = f" (page {run.first_page})" if run.first_page else ""
        return printable(self.entries[run.file].name) + page

    def _nothing_fits(self, extents: np.ndarray) -> InputError:
        largest = self.runs[int(np.argmax(extents.min(axis=1) * 2**20 + extents.max(axis=1) // 2**12))]
        example = "the largest is {}, {}x{}".format(self._name(largest), *largest.header.shape)
        if not self.settings.size:
            return InputError(f"the frame lies outside every image ({example}); change `frame`")
        where, cure = (" within the frame", " or change `frame`") if self.settings.frame else ("", "")
        patch = "{}x{}".format(*self.settings.size)
        return InputError(
            f"a patch of {patch} is larger than every image{where} ({example}); lower `size`{cure}"
        )

    def check_pixels(self) -> None:
        """Raise unless the pixels of all images can go into one array as the settings ask."""
        settings = self.settings
        if not settings.depth:
            cure = "pass `depth='uint8'`, uint16 or float32 to rescale them all"
            self._check_same("bit depths", lambda header: header.depth, cure)
        cure = "pass `channels='grey'` or `channels='rgb'`"
        self._check_same("channels", lambda each: f"{pixels.count_channels(each, settings)}-channel", cure)
        for header, run in self.kinds.items():
            is_scaled = settings.log or settings.depth
            if is_scaled and header.dtype[0] != "f" and header.bits > 16:
                raise InputError(
                    f"{self._name(run)} is {header.depth}, which does not say what value is white, as "
                    f"{'`log`' if settings.log else '`depth`'} needs; "
                    "save it as uint8, uint16 or floats from 0 to 1"
                )
            if settings.channels == "rgb" and (bands := len(pixels.colour_channels(header))) not in (1, 3):
                raise InputError(
                    f"{self._name(run)} has {bands} bands, none marked as red, green or blue; "
                    "pass `channels='keep'` or `channels='grey'`"
                )
            if not isinstance(settings.nodata, str) and not _can_fill(header, settings, settings.nodata):
                raise InputError(
                    f"`nodata={settings.nodata:g}` is not a value of {self._name(run)}, which is "
                    f"{header.depth}; choose one that is"
                )

    def _framed_size(self, header: Header) -> str:
        top, left, bottom, right = framed(header, self.settings)
        return f"{bottom - top}x{right - left}"

    def _check_same(self, what: str, describe: Callable[[Header], str], cure: str) -> None:
        first, *others = self.kinds.values()
        for other in others:
            if describe(other.header) != describe(first.header):
                raise InputError(
                    f"the images have mixed {what}: {self._name(first)} is {describe(first.header)} and "
                    f"{self._name(other)} is {describe(other.header)}; {cure}"
                )


def _can_fill(header: Header, settings: Settings, value: float) -> bool:
    if header.dtype[0] == "f":
        return abs(value) <= float(np.finfo(header.dtype).max)
    limits = np.iinfo(header.dtype)
    is_a_value = value.is_integer() and limits.min <= value <= limits.max
    return is_a_value or not pixels.marks_holes(header, settings)


class Draws:
    """A sorted uniform sample without replacement, of which any part can be drawn alone.

    The range is cut into strata. Only the number of draws that fall in each is kept.
    """

    def __init__(self, population: int, count: int, seed: int) -> None:
        if count > population:
            raise InputError(
                f"`samples={count}` is more than the {population} different patches there are; lower it"
            )
        n_strata = -(-count // _DRAWS_PER_STRATUM)
        edges = np.array([population * index // n_strata for index in range(n_strata + 1)], np.int64)
        sizes, rng = np.diff(edges), np.random.default_rng(seed)
        if population < _HYPERGEOMETRIC_LIMIT:
            counts = rng.multivariate_hypergeometric(sizes, count)
        else:
            counts = np.zeros(n_strata, np.int64)
            while missing := count - int(counts.sum()):
                room = sizes - counts
                counts += np.minimum(room, rng.multinomial(missing, room / room.sum()))
        self._edges, self._starts, self._seed = edges, np.concatenate([[0], np.cumsum(counts)]), seed

    def take(self, start: int, stop: int) -> np.ndarray:
        first, last = np.searchsorted(self._starts, [start, stop - 1], side="right") - 1
        drawn = np.concatenate([self._stratum(index) for index in range(first, last + 1)])
        return drawn[start - self._starts[first] : stop - self._starts[first]]

    def _stratum(self, index: int) -> np.ndarray:
        (low, high), count = self._edges[index : index + 2], self._starts[index + 1] - self._starts[index]
        rng = np.random.default_rng([self._seed, index + 1])
        return low + np.sort(rng.choice(high - low, count, replace=False))
