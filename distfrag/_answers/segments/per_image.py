"""Segments of each image alone. The model is then only a way to learn one for each image."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from distfrag._answers.segments.cues import WORD_SIZE
from distfrag._answers.segments.learn import Learner
from distfrag._answers.segments.marks import Labels
from distfrag._answers.segments.model import CellGrid
from distfrag._data.images.collection import Images, Tile
from distfrag._data.images.images import as_images
from distfrag._data.images.tiling import Region, Tiling
from distfrag._encoders.fitting import quietly
from distfrag._encoders.model import PixelModel
from distfrag._encoders.parts import Stored
from distfrag._encoders.resizing import ResizingEncoder
from distfrag._encoders.shades import NothingToLearnError
from distfrag._encoders.visits import one_image
from distfrag._encoders.words.model import WordModel
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import Limits, current_limits, limited_to
from distfrag._runtime.memory import MemoryPlan


class _Alone(Images):
    """One image of a collection as a collection of its own."""

    def __init__(self, like: Images, image: int) -> None:
        height, width = like.tiling.shapes_of(image)
        super().__init__(Tiling([1], [height], [width], like.tiling.side), like.n_channels, like.dtype)
        self._all, self._image = like, image

    def read_tile(self, core: Region, halo: int = 0) -> Tile:
        tile = self._all.read_tile(replace(core, first_image=self._image), halo)
        return Tile(tile.pixels, tile.valid, core, replace(tile.extent, first_image=0))


def _as_collection(tile: Tile) -> Images:
    missing = False if tile.valid is None else np.broadcast_to(~tile.valid[..., None], tile.pixels.shape)
    return as_images(np.ma.masked_array(tile.pixels, missing))


def _constant(label: int, tile: Tile) -> np.ndarray:
    return np.full(tile.core.shape, label, np.int16)


@dataclass(frozen=True, eq=False)
class PerImageModel(PixelModel):
    """`marks` belong to the images of the fit, and are not stored."""

    words: Annotated[WordModel | None, Stored("words")] = None
    encoder: Annotated[ResizingEncoder | None, Stored("encoder")] = None
    values: Annotated[np.ndarray | None, Stored("values")] = None
    marks: Labels | None = None

    told_by = None

    @property
    def halo(self) -> int:
        word_size = WORD_SIZE if self.words is None else self.words.vocabulary.size
        return CellGrid(self.fit.settings["window"]).halo(word_size, self.encoder is not None)

    def _learned(
        self, image: Images, marks: np.ndarray | None, plan: MemoryPlan
    ) -> Callable[[Tile], np.ndarray]:
        """An image with nothing to tell apart is one segment, and the others are noted as empty."""
        own = None if marks is None else {0: marks}
        try:
            return Learner(image, self.fit, plan, self.words, self.encoder, own, self.values).learn().labels
        except NothingToLearnError:
            label = 0 if marks is None or self.values is None else self.values[marks[0, 2]]
            return functools.partial(_constant, label)

    def _label(
        self, large: Mapping[int, Callable[[Tile], np.ndarray]], marks: Mapping[int, np.ndarray], tile: Tile
    ) -> np.ndarray:
        if not tile.core.is_whole:
            return large[tile.core.first_image](tile)
        maps = []
        # A task fits in its own thread, and leaves the rest to the other tasks.
        with limited_to(Limits(threads=1, uses_client=False, device=current_limits().device)), quietly():
            for number in range(tile.core.first_image, tile.core.images.stop):
                own = one_image(tile, number)
                maps.append(self._learned(_as_collection(own), marks.get(number), MemoryPlan(1, 0))(own))
        return np.concatenate(maps)

    def labeller(self, images: Images, plan: MemoryPlan) -> Callable[[Tile], np.ndarray]:
        """Images that are cut into tiles are fitted now, and the others by the tasks that label them."""
        marks = {}
        if self.values is not None:
            if self.marks is None:
                raise InputError(
                    "this model was taught image by image, so it has nothing to say of other images; "
                    "teach one without `per_image`"
                )
            marks = self.marks.on(images)
            bare = next((image for image in range(len(images)) if image not in marks), None)
            if bare is not None:
                raise InputError(
                    f"{images.name(bare)} has no labels, and `per_image` teaches each image by its own; "
                    "label it, or leave it out"
                )
        if self.scale_factor(images) != 1:
            raise InputError(
                f"this model is for {self.fit.dtype} images; segment these with `per_image` anew"
            )
        groups = np.flatnonzero(np.diff(images.tiling.group_blocks) > 1)
        large = {
            image: self._learned(_Alone(images, image), marks.get(image), plan)
            for image in images.tiling.group_starts[groups].tolist()
        }
        return self.on_scale(images, functools.partial(self._label, large, marks))
