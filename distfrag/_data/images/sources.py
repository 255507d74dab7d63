"""What a store says of the files that its images came from."""

import functools
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from distfrag._data.images.tiling import Tiling
from distfrag._runtime.stores.arrays import ChunkedArray
from distfrag._runtime.stores.store import Store


def file_tables(store: Store) -> dict[str, ChunkedArray]:
    """Return the arrays that describe a store's files, the images in them, and the lists that named them."""
    return {name: array for name, array in store.arrays.items() if array.dims[0] in ("file", "image", "list")}


class Sources:
    """The table of a store's images. They are numbered by file, and then by page."""

    def __init__(self, store: Store | Mapping[str, ChunkedArray]) -> None:
        self._store = store
        self._counts = store["image_pages"].read()
        self._starts = np.cumsum(self._counts) - self._counts

    def __len__(self) -> int:
        return int(self._counts.sum())

    def tiling(self, side: int) -> Tiling:
        return Tiling(
            self._counts, self._store["image_height"].read(), self._store["image_width"].read(), side
        )

    def stacks(self, images: ArrayLike) -> np.ndarray:
        """Return the row of the table that describes each image."""
        return np.searchsorted(self._starts, images, side="right") - 1

    @functools.cached_property
    def _files(self) -> np.ndarray:
        return self._store["image_source"].read()

    @functools.cached_property
    def _first_pages(self) -> np.ndarray:
        return self._store["image_first_page"].read()

    def origins(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each image's place in `files`, and its page."""
        stacks = self.stacks(images)
        return self._files[stacks], self._first_pages[stacks] + (images - self._starts[stacks])

    def numbers(self, files: np.ndarray, pages: np.ndarray) -> np.ndarray:
        """Return the images that have these origins."""
        keys = self._files.astype(np.int64) << 32 | self._first_pages
        stacks = np.searchsorted(keys, files.astype(np.int64) << 32 | pages, side="right") - 1
        return self._starts[stacks] + pages - self._first_pages[stacks]

    def placements(self, images: np.ndarray) -> np.ndarray:
        """Return the JSON of each image's `Placement`, which is empty where nothing is known."""
        if "image_placement" not in self._store:
            return np.full(len(images), "", object)
        return self._store["image_placement"].take(self.stacks(images))


def image_origins(store: Store, images: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the file name and the page of some images of a store, or of the results made from it."""
    files, pages = Sources(store).origins(np.asarray(images, np.int64))
    return store["files"].take(files), pages
