"""Stores of thumbnails as one numbered collection: the images to clean, and then those to clean against."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distfrag._answers.cleaning.flaws import MEASURES
from distfrag._answers.cleaning.landmarks import LANDMARK
from distfrag._data.images.store import Sources
from distfrag._runtime.blocks import Source
from distfrag._runtime.stores.store import Store


class Part(NamedTuple):
    """A block of the gallery, which is one chunk of one store."""

    store: Store
    chunk: int
    start: int


def _as_measures(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values).view(MEASURES)[:, 0]


def picture_of(pixels: np.ndarray, measures: np.void) -> np.ndarray:
    """Return the thumbnail at the start of a row of pixels."""
    height, width = int(measures["height"]), int(measures["width"])
    return pixels[: height * width].reshape(height, width)


class Gallery:
    """Its first `n_own` images are those to clean. They lie in `own_blocks`, each of `block_rows`."""

    def __init__(self, stores: Sequence[Store]) -> None:
        arrays = [store["thumbnails"] for store in stores]
        self.stores, self.n_pixels = stores, max(array.shape[1] for array in arrays)
        self.starts = [0, *itertools.accumulate(array.shape[0] for array in arrays)]
        self.n_own, self.n_images, self.block_rows = self.starts[1], self.starts[-1], arrays[0].chunk_rows
        self._parts = [
            Part(store, chunk, start + chunk * array.chunk_rows)
            for store, array, start in zip(stores, arrays, self.starts, strict=False)
            for chunk in range(array.n_chunks)
        ]
        self.blocks, self.own_blocks = (
            counted_blocks(count) for count in (len(self._parts), arrays[0].n_chunks)
        )

    def block_of(self, images: np.ndarray) -> np.ndarray:
        return np.searchsorted([part.start for part in self._parts], images, side="right") - 1

    def measures(self) -> np.ndarray:
        return _as_measures(np.concatenate([store["measures"].read() for store in self.stores]))

    def thumbnails(self, block: int) -> tuple[int, np.ndarray, np.ndarray]:
        """Return the number of a block's first image, its rows of pixels and their measures."""
        store, chunk, start = self._parts[block]
        return start, store["thumbnails"].read_chunk(chunk), _as_measures(store["measures"].read_chunk(chunk))

    def landmarks(self, block: int, is_wanted: np.ndarray) -> np.ndarray:
        """Return the landmarks of those images of a block that are wanted."""
        store, chunk, start = self._parts[block]
        if not is_wanted[start : start + store["landmarks"].chunk_rows].any():
            return np.empty(0, LANDMARK)
        slots = store["landmarks"].read_chunk(chunk).view(LANDMARK)
        places = np.flatnonzero(
            (slots["box"][..., 2:].any(axis=2)) & is_wanted[start : start + len(slots), None]
        )
        found = slots.ravel().take(places)
        found["image"] = start + places // slots.shape[1]
        return found

    def origins(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the names of some images' files, and their pages."""
        names, pages = np.full(len(images), "", object), np.zeros(len(images), np.int64)
        for store, (start, stop) in zip(self.stores, itertools.pairwise(self.starts), strict=True):
            if (is_here := (start <= images) & (images < stop)).any():
                files, pages[is_here] = Sources(store).origins(images[is_here] - start)
                names[is_here] = store["files"].take(files)
        return names, pages


def counted_blocks(count: int) -> Source:
    source = Source(count, 1)
    source.unit = "blocks"
    return source
