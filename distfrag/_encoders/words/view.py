"""The view of words: the vocabulary, and the word at each pixel of some parts of images."""

import numpy as np

from distfrag._data.images.store import StoredMaps
from distfrag._runtime.stores.store import Store
from distfrag._views.report.backdrops import Backdrops
from distfrag._views.report.display import Bands, at_full_contrast, picture_uri
from distfrag._views.report.entries import (
    LEAST_IMAGE_BYTES,
    Entry,
    as_many_as_fit,
    image_entries,
    map_entry,
    size_of,
    spread,
)
from distfrag._views.report.frames import Frame, first_labels, read_frames
from distfrag._views.report.view import Figure, ImagesView
from distfrag._views.report.wording import brief

_MOST_WORDS, _MOST_FRAMES, _MOST_CELLS, _WHOLE_SIDE, _FRAME_SIDE = 4096, 200, 2_000_000, 700, 320
_WORD_SHARE, _MAP_SHARE = 0.2, 0.4
_BYTES_PER_CELL = 2.7  # Two bytes in base64: neighbouring pixels seldom have the same word.


def word_pictures(store: Store, bands: Bands) -> np.ndarray:
    return at_full_contrast(store["word_pictures"].read(), bands)


def _choose_frames(backdrops: Backdrops, n_cells: float, most: int) -> list[Frame]:
    """Return whole small images, and squares along the diagonal of large ones."""
    side = min(_FRAME_SIDE, int(n_cells**0.5))
    first = backdrops.whole(0)
    count = int(np.clip(n_cells // min(first.n_cells, side**2), 1, most))
    images, frames = spread(count, len(backdrops)), []
    for whole in map(backdrops.whole, images):
        if max(whole.shape) <= _WHOLE_SIDE and whole.n_cells * len(images) <= n_cells:
            frames.append(whole)
            continue
        n_squares = max(1, min(count // len(images), max(whole.shape) // side))
        middles = zip(spread(n_squares, whole.height), spread(n_squares, whole.width), strict=False)
        frames += [whole.around(*middle, side) for middle in middles]
    return frames[: np.searchsorted(np.cumsum([frame.n_cells for frame in frames]), n_cells, side="right")]


class WordsView(ImagesView):
    def figures(self) -> list[Figure]:
        return [Figure("Words", brief(self.store["word_pictures"].shape[0]), self.where())]

    def entry_without_images(self, bands: Bands, room: float) -> Entry:
        pictures = word_pictures(self.store, bands)
        shown = enumerate(pictures[:_MOST_WORDS])
        words = as_many_as_fit(
            [{"id": n, "picture": picture_uri(each)} for n, each in shown], _WORD_SHARE * room
        )
        return {
            "words": words,
            "allWords": len(pictures),
            "size": pictures.shape[1],
            "maps": [],
            "images": {},
        }

    def entry(self, backdrops: Backdrops, bands: Bands, room: float) -> Entry:
        entry = self.entry_without_images(bands, room)
        if "words" not in self.store:
            return entry
        n_cells = min(_MOST_CELLS, _MAP_SHARE * room / _BYTES_PER_CELL)
        frames = _choose_frames(
            backdrops, n_cells, max(1, min(_MOST_FRAMES, int(room / 4 / LEAST_IMAGE_BYTES)))
        )
        maps = read_frames(StoredMaps(self.store, "words"), frames, first_labels)
        entry["maps"] = [map_entry(frame, cells, np.inf) for frame, cells in zip(frames, maps, strict=True)]
        images = [frame.image for frame in frames]
        return entry | {"images": image_entries(backdrops, images, frames, room - size_of(entry))}
