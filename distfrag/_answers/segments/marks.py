"""The pixels that a user has labelled, from label maps or from their files."""

import functools
import itertools
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import PurePosixPath
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from distfrag._data.arrays import sample_indices
from distfrag._data.files.marks import Band, read_marks
from distfrag._data.images.collection import Images
from distfrag._data.images.store import Sources
from distfrag._runtime.errors import InputError
from distfrag._runtime.options import Location
from distfrag._runtime.stores.store import digest

MOST_SEGMENTS = 256
_LARGEST_LABEL = np.iinfo(np.int16).max
_MOST_MARKS = 4000  # Of one label in one band of an image. More would teach nothing more.
_BAND_PIXELS = 1 << 24
_AFTER_A_NAME = re.compile(r"([\W_]+[^\W\d_]+)*")  # Such as "_labels", "-mask" or ".jpg".

_log = logging.getLogger("distfrag")


class Page(NamedTuple):
    """One label image. `marks` (n, 3) are rows, columns and labels. An array has no `file`."""

    file: str
    number: int
    shape: tuple[int, int]
    marks: np.ndarray

    def __str__(self) -> str:
        return self.file or f"label map {self.number}"


def _marks_in(band: Band, unlabelled: int | None) -> np.ndarray:
    values = band.values.data
    rows, columns = np.nonzero(~np.ma.getmaskarray(band.values) & (values >= 0) & (values != unlabelled))
    labels = values[rows, columns]
    if len(wrong := labels[(labels > _LARGEST_LABEL) | (labels != labels // 1)]):
        raise InputError(
            f"{band.file or f'label map {band.page}'} holds {wrong[0]}, but labels are whole numbers up to "
            f"{_LARGEST_LABEL:,}; if that value means no label, say so with `unlabelled`"
        )
    rng, order = np.random.default_rng(0), np.argsort(labels.astype(np.int16), kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(labels[order].astype(np.int32))) + 1)
    kept = np.concatenate([each[sample_indices(len(each), _MOST_MARKS, rng)] for each in groups])
    return np.column_stack([band.top + rows[kept], columns[kept], labels[kept]]).astype(np.int32)


def _pages(bands: Iterable[Band], unlabelled: int | None) -> list[Page]:
    return [
        Page(file, number, shape, np.concatenate([_marks_in(band, unlabelled) for band in some]))
        for (file, number, shape), some in itertools.groupby(bands, attrgetter("file", "page", "shape"))
    ]


def _array_bands(number: int, values: ArrayLike) -> Iterable[Band]:
    array = values if hasattr(values, "shape") else np.asarray(values)
    if np.ndim(array) != 2 or array.dtype.kind not in "iuf":  # type: ignore[union-attr]
        raise InputError(
            f"label map {number} is not an array (y, x) of numbers; give `labels` one for each image"
        )
    height, width = np.shape(array)
    step = max(1, _BAND_PIXELS // width)
    for top in range(0, height, step):
        part = array[top : top + step]  # type: ignore[index]
        yield Band(
            "",
            number,
            (height, width),
            top,
            np.ma.masked_invalid(part if np.ma.isMA(part) else np.asarray(part)),
        )


def _shared_folders(first: str, second: str) -> int:
    pairs = zip(*(reversed(PurePosixPath(each).parent.parts) for each in (first, second)), strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _file_of(page: Page, stems: Mapping[str, list[int]], files: np.ndarray) -> int:
    """Return the image file whose name a label file repeats, perhaps with words after it."""
    stem = PurePosixPath(page.file).stem.casefold()
    names = (stem[:end] for end in range(len(stem), 0, -1) if _AFTER_A_NAME.fullmatch(stem[end:]))
    found = next((stems[name] for name in names if name in stems), [0] if len(files) == 1 else [])
    depths = [_shared_folders(page.file, files[each]) for each in found]
    if not found:
        raise InputError(f"no image has the name of {page}; name each file of `labels` after its image")
    best = [each for each, depth in zip(found, depths, strict=True) if depth == max(depths)]
    if len(best) > 1:
        raise InputError(
            f"{page} could label {files[best[0]]} or {files[best[1]]}; give it the same subfolders"
        )
    return best[0]


@dataclass(frozen=True, eq=False)
class Labels:
    """`n_maps` is how many images the maps in memory are for."""

    pages: Sequence[Page]
    n_maps: int | None = None

    def __post_init__(self) -> None:
        if not 2 <= len(self.values) <= MOST_SEGMENTS:
            raise InputError(
                f"`labels` must hold from 2 to {MOST_SEGMENTS} different labels, not {len(self.values):,}; "
                "mark every kind of region, the background too"
            )

    @classmethod
    def of_maps(cls, maps: Iterable[ArrayLike | None]) -> Self:
        """Take a map, or None, for each image. Negative values are unlabelled."""
        given = list(maps)
        bands = (_array_bands(number, each) for number, each in enumerate(given) if each is not None)
        return cls(_pages(itertools.chain.from_iterable(bands), None), len(given))

    @classmethod
    def of_files(cls, location: Location, unlabelled: int | None = None) -> Self:
        """Nodata and negative values are unlabelled. So is 0, unless there are such or another is named."""
        if unlabelled is None:
            has_gaps = any(
                np.ma.is_masked(band.values) or (band.values < 0).any() for band in read_marks(location)
            )
            unlabelled = -1 if has_gaps else 0
        labels = cls(_pages(read_marks(location), unlabelled))
        _log.info(
            "the labels are %s, and %s is unlabelled",
            ", ".join(map(str, labels.values)),
            "nodata" if unlabelled < 0 else unlabelled,
        )
        return labels

    @functools.cached_property
    def values(self) -> np.ndarray:
        return np.unique(np.concatenate([np.empty(0, np.int32), *(page.marks[:, 2] for page in self.pages)]))

    def fingerprint(self) -> str:
        return digest(
            *(
                part
                for page in self.pages
                for part in (PurePosixPath(page.file).name, page.number, page.marks)
            )
        )

    def _numbers(self, images: Images) -> list[int]:
        if self.n_maps is not None:
            if self.n_maps != len(images):
                raise InputError(
                    f"`labels` has {self.n_maps} maps for {len(images)} images; give None for one without"
                )
            return [page.number for page in self.pages]
        if images.store is None:
            raise InputError(
                "files of `labels` are matched by name, so give the images as a store, or maps as `labels`"
            )
        files, stems, sources = images.store["files"].read(), defaultdict(list), Sources(images.store)
        for number, file in enumerate(files):
            stems[PurePosixPath(file).stem.casefold()].append(number)
        origins = np.array([(_file_of(page, stems, files), page.number) for page in self.pages]).T
        numbers = sources.numbers(*origins).clip(0, len(images) - 1)
        for page, is_missing in zip(
            self.pages, (np.array(sources.origins(numbers)) != origins).any(axis=0), strict=True
        ):
            if is_missing:
                raise InputError(f"{page} has a page {page.number}, which its image lacks; remove that page")
        return list(numbers.tolist())

    def on(self, images: Images) -> dict[int, np.ndarray]:
        """Return the marks of each image that has some, with their labels as places in `values`."""
        marked: dict[int, Page] = {}
        for image, page in zip(self._numbers(images), self.pages, strict=True):
            if page.shape != (shape := images.tiling.whole(image).image_shape):
                sizes = "{}x{}, but {} is {}x{}".format(*page.shape, images.name(image), *shape)
                raise InputError(f"{page} is {sizes}; save the labels at the image's size")
            if marked.setdefault(image, page) is not page:
                raise InputError(f"both {marked[image]} and {page} label {images.name(image)}; keep one")
        return {
            image: np.column_stack([page.marks[:, :2], np.searchsorted(self.values, page.marks[:, 2])])
            for image, page in marked.items()
            if len(page.marks)
        }
