"""The steps of `segment`: learning kinds of region, and writing each pixel's label."""

import dataclasses
import operator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from distfrag._answers.segments.cues import WORD_SIZE
from distfrag._answers.segments.learn import learn_segments
from distfrag._answers.segments.model import CellGrid, SegmentModel
from distfrag._data.images.collection import Images
from distfrag._data.images.maps import PerImage
from distfrag._data.images.method import ImageMethod
from distfrag._data.images.results import write_results
from distfrag._encoders.model import Fit
from distfrag._encoders.shades import PixelRange
from distfrag._encoders.words.method import WordsMethod
from distfrag._encoders.words.model import WordModel
from distfrag._encoders.words.samples import draw_crops, sample_pixels
from distfrag._runtime.blocks import Block
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.options import Summary
from distfrag._runtime.parameters import whole_number
from distfrag._runtime.passes import run_pass
from distfrag._runtime.sources import chunks_of
from distfrag._runtime.stores.output import Output

_SAMPLED_CELLS = 140_000
_CROP_WINDOWS = 3  # A crop's side.
_MOST_SEGMENTS, _LEAST_WINDOW, _WIDEST_WINDOW = 256, 9, 257


def _total(block: Block) -> np.ndarray:
    return np.asarray(block.data.sum(axis=0))


@dataclass(frozen=True)
class SegmentsMethod(ImageMethod[SegmentModel]):
    """`words` is a vocabulary to count, or the way to learn one. It becomes a part of the model."""

    kind = "segments"
    model_type = SegmentModel

    n_segments: int
    window: int = 33
    texture_only: bool = False
    seed: int = 0
    words: WordModel | WordsMethod | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if whole_number("n_segments", self.n_segments, 2) > _MOST_SEGMENTS:
            raise InputError(f"there can be at most {_MOST_SEGMENTS} segments; lower `n_segments`")
        if whole_number("window", self.window, _LEAST_WINDOW) > _WIDEST_WINDOW:
            raise InputError(
                f"a window is at most {_WIDEST_WINDOW} wide; lower `window`, and reduce the images"
            )
        if not isinstance(self.texture_only, bool | np.bool_):
            raise InputError(f"`texture_only` must be True or False, not {self.texture_only!r}")

    @classmethod
    def of(cls, model: SegmentModel) -> Self:
        return cls(**model.fit.settings)

    @property
    def _grid(self) -> CellGrid:
        return CellGrid(int(self.window))

    def plan_fit(self, images: Images) -> None:
        images.require_size(self.window, "lower `window`, or leave that image out")
        words, grid = self.words, self._grid
        if isinstance(words, WordModel):
            images.require_channels(words.n_channels)
            words = WordsMethod.of(words)
        elif words is not None:
            words.plan_fit(images)
        pixels = sample_pixels(images, _SAMPLED_CELLS * grid.side**2)
        pixel_bytes = images.n_channels * (2 * images.dtype.itemsize + 4) + 16
        site_bytes = 24 * (270 + (words.n_words if words else 0)) + 80 * self.n_segments
        held = pixels * pixel_bytes + pixels // (grid.side * max(1, grid.span // 4)) ** 2 * site_bytes
        task = images.tiles().block_bytes
        plan_memory("learning segments", driver_bytes=held, task_bytes=task, cure="lower `n_segments`")

    def _words_for(self, images: Images) -> WordModel | None:
        if not isinstance(words := self.words, WordModel):
            return words and words.fit(images)
        factor, theirs = words.scale_factor(images), words.pixel_range
        return dataclasses.replace(words, pixel_range=PixelRange(theirs.low / factor, theirs.high / factor))

    def fit(self, images: Images, output: Output | None = None) -> SegmentModel:
        words, grid, rng = self._words_for(images), self._grid, np.random.default_rng([self.seed, 0])
        crops = draw_crops(images, _SAMPLED_CELLS * grid.side**2, _CROP_WINDOWS * grid.window, rng)
        return learn_segments(crops, grid, words, Fit.on(images, self.settings()))

    def plan_pass(self, images: Images, model: SegmentModel | None = None) -> MemoryPlan:
        images.require_size(self.window, "lower `window`, or leave that image out")
        tiles = images.tiles(self._grid.halo(WORD_SIZE) if model is None else model.halo)
        pixel_bytes = 14 * images.n_channels + 40 + 32 * self.n_segments // self._grid.side**2
        task = tiles.block_bytes + tiles.block_pixels * pixel_bytes
        return plan_memory("segmenting", task_bytes=task, cure="lower `n_segments` or `window`")

    def stored_bytes(self, images: Images) -> float:
        return 0.1 * images.n_pixels  # Regions pack to a small part of their two bytes a pixel.

    def write_results(self, model: SegmentModel, images: Images, output: Output) -> Summary:
        write_results(
            output,
            images.tiles(model.halo),
            model.on_scale(images, model.results),
            maps={"labels": np.int16},
            rows={"area": PerImage((self.n_segments,), np.int64, np.add)},
            title="segmenting",
            plan=self.plan_pass(images, model),
        )
        areas = run_pass(chunks_of(output["area"]), _total, operator.add, title="adding areas", minor=True)
        shares = (areas / max(1, areas.sum())).tolist()
        return {"n_segments": self.n_segments, "told_by": model.told_by, "shares": shares}
