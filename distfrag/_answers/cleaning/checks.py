"""Comparing candidate pairs out of core: one thumbnail of each pair is sent to the other's block."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from distfrag._answers.alignment.comparing import Comparison, compare
from distfrag._answers.cleaning.borders import added_border
from distfrag._answers.cleaning.flaws import MEASURES, noise
from distfrag._answers.cleaning.gallery import Gallery, picture_of
from distfrag._runtime.limits import stop_if_abandoned
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.shuffle import Receipt, Shuffle, pass_once
from distfrag._runtime.stores.folder import Folder

_ASKED = [("image", "<i8"), ("other", "<i8"), ("pose", "<f8", (3, 3))]
PAIR = np.dtype([*_ASKED, *((name, "<f4") for name in Comparison._fields[1:]), ("border", "i1")])

_REQUEST = np.dtype([*_ASKED, ("block", "<i8")])
_BATCH = 64


@dataclass(frozen=True)
class Check:
    gallery: Gallery
    folder: Folder
    memory: MemoryPlan

    def _parcels(self, requests: np.ndarray, dtype: np.dtype, block: int) -> Iterator[np.ndarray]:
        start, pixels, measures = self.gallery.thumbnails(block)
        for first in range(0, len(requests), _BATCH):
            some = requests[first : first + _BATCH]
            parcels, rows = np.zeros(len(some), dtype), some["other"] - start
            parcels[["image", "other", "pose"]] = some[["image", "other", "pose"]]
            parcels["measures"], parcels["pixels"][:, : pixels.shape[1]] = measures[rows], pixels[rows]
            yield parcels

    def _send(self, requests: Shuffle, files: list[str], parcels: Shuffle, block: int) -> Receipt:
        pieces = requests.read_bucket(files, block)
        return Receipt(
            parcels.write(
                block, (each for piece in pieces for each in self._parcels(piece, parcels.dtype, block))
            )
        )

    def _compared(
        self, parcels: np.ndarray, start: int, pixels: np.ndarray, measures: np.ndarray
    ) -> np.ndarray:
        pairs, noises = [], noise(measures[parcels["image"] - start]) + noise(parcels["measures"])
        for parcel, variance in zip(parcels, noises.tolist(), strict=True):
            stop_if_abandoned()
            own = picture_of(pixels[parcel["image"] - start], measures[parcel["image"] - start])
            other = picture_of(parcel["pixels"], parcel["measures"])
            if found := compare(own, other, parcel["pose"], variance):
                pairs.append((parcel["image"], parcel["other"], *found, added_border(own, other, found.pose)))
        return np.array(pairs, PAIR)

    def _compare(self, parcels: Shuffle, files: list[str], pairs: Shuffle, block: int) -> Receipt:
        if not (pieces := parcels.pieces(files, block)):
            return Receipt()
        own = self.gallery.thumbnails(block)
        return Receipt(pairs.write(block, (self._compared(parcels.read(piece), *own) for piece in pieces)))

    def run(self, candidates: np.ndarray) -> np.ndarray:
        """Return the candidates that align, as `PAIR`. Each one's `image` is among those to clean."""
        gallery, folder, asked = self.gallery, self.folder, np.zeros(len(candidates), _REQUEST)
        asked[["image", "other", "pose"]] = candidates[["image", "other", "pose"]]
        asked["block"] = gallery.block_of(asked["other"])
        requests = Shuffle(folder, "requests", _REQUEST, "block", np.arange(gallery.blocks.n_blocks))
        dtype = np.dtype([*_ASKED, ("measures", MEASURES), ("pixels", "u1", (gallery.n_pixels,))])
        parcels = Shuffle(
            folder, "parcels", dtype, "image", np.arange(gallery.own_blocks.n_blocks), gallery.block_rows
        )
        work = functools.partial(self._send, requests, requests.write(0, [asked]), parcels)
        sent = pass_once(folder, "fetching thumbnails", gallery.blocks, work, self.memory)

        pairs = Shuffle.to_one(folder, "pairs", PAIR, "image")
        work = functools.partial(self._compare, parcels, sent.files, pairs)
        files = pass_once(folder, "comparing pixels", gallery.own_blocks, work, self.memory).files
        folder.remove(parcels.name)
        return pairs.read_whole(files, 0)
