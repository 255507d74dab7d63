"""The steps of `segment`: learning kinds of region, and writing each pixel's label."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from distfrag._answers.segments.cues import WORD_SIZE, learning_bytes
from distfrag._answers.segments.learn import SAMPLED_CELLS, Learner, sampled_tiles
from distfrag._answers.segments.marks import MOST_SEGMENTS, Labels
from distfrag._answers.segments.model import CellGrid, SegmentModel
from distfrag._answers.segments.per_image import PerImageModel
from distfrag._answers.segments.sites import DENSE_SITES, site_stride
from distfrag._data.images.collection import Images, Tile
from distfrag._data.images.maps import PerImage, tile_map
from distfrag._data.images.method import ImageMethod
from distfrag._data.images.results import write_results
from distfrag._encoders.encoder import Memory
from distfrag._encoders.model import Fit
from distfrag._encoders.resizing import Resizing
from distfrag._encoders.samples import crop_pixels, sample_values
from distfrag._encoders.shades import PixelRange
from distfrag._encoders.words.method import WordsMethod
from distfrag._encoders.words.model import WordModel
from distfrag._runtime.blocks import Block
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.options import Summary
from distfrag._runtime.parameters import whole_number
from distfrag._runtime.passes import add_each, run_pass
from distfrag._runtime.sources import chunks_of
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store

Model: TypeAlias = SegmentModel | PerImageModel

_LEAST_WINDOW, _WIDEST_WINDOW = 9, 257

_log = logging.getLogger("distfrag")


def areas_of(maps: Iterable[np.ndarray], values: np.ndarray) -> np.ndarray:
    """Return how many pixels (image, segment) have each of the sorted labels `values`."""
    return np.array([np.bincount(each[each >= 0], minlength=values[-1] + 1)[values] for each in maps])


def _with_areas(label: Callable[[Tile], np.ndarray], values: np.ndarray, tile: Tile) -> dict[str, np.ndarray]:
    labels = tile_map(tile, label(tile), np.int16)
    return {"labels": labels, "area": areas_of(labels, values)}


def tally(areas: np.ndarray) -> tuple[np.ndarray, int]:
    """Return each segment's pixels in all, and how many images lack some segment."""
    return areas.sum(axis=0), int(np.count_nonzero((areas == 0).any(axis=1)))


def _tally_in(block: Block) -> tuple[np.ndarray, int]:
    return tally(block.data)


@dataclass(frozen=True)
class SegmentsMethod(ImageMethod[Model]):
    """`words` is a vocabulary to count, or the way to learn one. `labels` take the place of `n_segments`."""

    kind = "segments"
    model_type = SegmentModel

    n_segments: int | None
    window: int = 33
    texture_only: bool = False
    seed: int = 0
    words: WordModel | WordsMethod | None = None
    encoder: Resizing | None = None
    labels: Labels | None = None
    per_image: bool = False

    def __post_init__(self) -> None:
        if self.labels is None and whole_number("n_segments", self.n_segments, 2) > MOST_SEGMENTS:
            raise InputError(f"there can be at most {MOST_SEGMENTS} segments; lower `n_segments`")
        if whole_number("window", self.window, _LEAST_WINDOW) > _WIDEST_WINDOW:
            raise InputError(
                f"a window is at most {_WIDEST_WINDOW} wide; lower `window`, and reduce the images"
            )
        for name in ("texture_only", "per_image"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise InputError(f"`{name}` must be True or False, not {getattr(self, name)!r}")
        if self.texture_only and self.encoder is not None:
            raise InputError("`texture_only` applies only to `encoder='words'`, since others see colour too")

    def settings(self) -> dict[str, Any]:
        """What older stores lack is None unless it is asked for."""
        return {
            **{name: getattr(self, name) for name in ("n_segments", "window", "texture_only", "seed")},
            **({} if self.encoder is None else self.encoder.settings()),
            "labels": None if self.labels is None else self.labels.fingerprint(),
            "per_image": self.per_image or None,
        }

    @classmethod
    def read(cls, store: Store) -> Model:
        return (PerImageModel if store.settings.get("per_image") else SegmentModel).read(store)

    @classmethod
    def of(cls, model: Model) -> Self:
        settings = model.fit.settings
        return cls(
            settings["n_segments"] if model.values is None else len(model.values),
            **{name: settings[name] for name in ("window", "texture_only", "seed")},
            encoder=None if model.encoder is None else model.encoder.recipe,
            per_image=isinstance(model, PerImageModel),
        )

    def _memory(self, images: Images) -> tuple[Memory, int]:
        """Return what a pass needs, and what a fit holds."""
        images.require_size(self.window, "lower `window`, or leave that image out")
        grid, words = CellGrid(int(self.window)), self.words
        words = WordsMethod.of(words) if isinstance(words, WordModel) else words
        count = (self.n_segments or 0) if self.labels is None else len(self.labels.values)
        tiles = images.tiles(grid.halo(WORD_SIZE if words is None else words.size, self.encoder is not None))
        memory = Memory(task=tiles.block_bytes) if self.encoder is None else self.encoder.grid_memory(images)
        task = memory.task + tiles.block_pixels * (14 * images.n_channels + 40 + 32 * count // grid.side**2)

        pixels, n_features = (
            crop_pixels(images, SAMPLED_CELLS * grid.side**2),
            270 + (words.n_words if words else 0),
        )
        largest, grids = int(np.minimum(images.tiling.stack_shapes, images.tiling.side).prod(axis=1).max()), 0
        if self.encoder is not None or self.labels is not None:
            pixels = min(images.n_pixels, sampled_tiles(images, grid) * largest)
        if self.per_image:
            pixels = min(pixels, int(images.tiling.stack_shapes.prod(axis=1).max()))
        if self.encoder is not None:
            grids = 12 * math.prod(self.encoder.grid_shape(images.n_channels)) * max(1, pixels // largest)
        pixel_bytes = images.n_channels * (2 * images.dtype.itemsize + 4) + 16
        # A smaller sample may have more sites, since they then lie closer.
        sites = max(
            some // (grid.side * site_stride(grid, some)) ** 2
            for some in (pixels, min(pixels, DENSE_SITES * grid.side**2))
        )
        site_bytes = (24 if self.encoder is None and self.labels is None else 16) * n_features + 80 * count
        passing = max(sites * site_bytes, learning_bytes(pixels, images.n_channels))
        return Memory(memory.process, task), pixels * pixel_bytes + passing + grids

    def _fit_plan(self, images: Images) -> MemoryPlan:
        memory, held = self._memory(images)
        return memory.plan("learning segments", driver=held, cure="lower `n_segments`")

    @property
    def least_side(self) -> int:
        return self.window

    def plan_fit(self, images: Images) -> None:
        if isinstance(self.words, WordModel):
            images.require_channels(self.words.n_channels)
        self._fit_plan(images)
        for step in (self.words, self.encoder):
            if isinstance(step, WordsMethod | Resizing):
                step.plan_fit(images)

    def _words_for(self, images: Images) -> WordModel | None:
        if not isinstance(words := self.words, WordModel):
            return None if words is None else words.fit(images)
        factor, theirs = words.scale_factor(images), words.pixel_range
        return dataclasses.replace(words, pixel_range=PixelRange(theirs.low / factor, theirs.high / factor))

    def fit(self, images: Images, output: Output | None = None) -> Model:
        marks, values = (None, None) if self.labels is None else (self.labels.on(images), self.labels.values)
        fit, words = Fit.on(images, self.settings()), self._words_for(images)
        encoder = None if self.encoder is None else self.encoder.fit(images)
        if not self.per_image:
            return Learner(images, fit, self._fit_plan(images), words, encoder, marks, values).learn()
        pixel_range = PixelRange.learn(sample_values(images, np.random.default_rng(self.seed)))
        return PerImageModel(fit, pixel_range, words, encoder, values, self.labels)

    def plan_pass(self, images: Images, model: Model | None = None) -> MemoryPlan:
        memory, held = self._memory(images)
        return memory.plan("segmenting", task=held * self.per_image, cure="lower `n_segments` or `window`")

    def stored_bytes(self, images: Images) -> float:
        return 0.1 * images.n_pixels  # Regions pack to a small part of their two bytes a pixel.

    def write_results(self, model: Model, images: Images, output: Output) -> Summary:
        if isinstance(model, PerImageModel):
            model = dataclasses.replace(model, marks=self.labels)
        plan, values = self.plan_pass(images), label_values(model)
        work = functools.partial(_with_areas, model.labeller(images, plan), values)
        area = PerImage((len(values),), np.int64, np.add)
        write_results(
            output,
            images.tiles(model.halo),
            work,
            maps={"labels": np.int16},
            rows={"area": area},
            title="segmenting",
            plan=plan,
        )
        areas, lacking = run_pass(
            chunks_of(output["area"]), _tally_in, add_each, title="adding areas", minor=True
        )
        note_empty(model, areas, lacking)
        return {
            "n_segments": len(values),
            **({} if model.values is None else {"labels": values.tolist()}),
            **({"per_image": True} if self.per_image else {"told_by": model.told_by}),
            "shares": (areas / max(1, areas.sum())).tolist(),
        }


def label_values(model: Model) -> np.ndarray:
    return np.arange(model.fit.settings["n_segments"]) if model.values is None else model.values


def note_empty(model: Model, areas: np.ndarray, n_lacking: int) -> None:
    """Say if a segment has no pixel in all the images or, where each has its own segments, in some."""
    if isinstance(model, PerImageModel) and model.values is None:
        if n_lacking:
            _log.warning(
                "images that show fewer than %d kinds of region, so that a segment is empty: %d",
                len(areas),
                n_lacking,
            )
    elif len(empty := label_values(model)[areas == 0]):
        cure = "lower `n_segments`" if model.values is None else "mark more of them, or lower `window`"
        _log.warning(
            "segments that are empty in these images: %s; if they should not be, %s",
            ", ".join(map(str, empty)),
            cure,
        )
