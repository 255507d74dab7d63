"""The steps of `words`: learning a vocabulary, and writing the word at each pixel."""

import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from distfrag._data.images.collection import Images, Tile
from distfrag._data.images.method import ImageMethod
from distfrag._data.images.results import write_results
from distfrag._data.images.sampling import sample_windows
from distfrag._encoders.encoder import Memory
from distfrag._encoders.model import Fit
from distfrag._encoders.samples import MOST_VALUES
from distfrag._encoders.words.model import MOST_CHANNELS, WordModel
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.options import Summary
from distfrag._runtime.parameters import whole_number
from distfrag._runtime.stores.output import Output

_SETTINGS = "n_words", "size", "grid", "sample", "seed"
_MOST_WORDS = 16384
_MOST_WINDOW_VALUES = 1024

_log = logging.getLogger("distfrag")


def named(name: str, work: Callable[[Tile], np.ndarray], tile: Tile) -> dict[str, np.ndarray]:
    return {name: work(tile)}


@dataclass(frozen=True)
class WordsMethod(ImageMethod[WordModel]):
    """It is also the `Recipe` of words as an encoder."""

    kind = "words"
    model_type = WordModel

    n_words: int = 256
    size: int = 6
    grid: int = 3
    sample: int = 100_000
    seed: int = 0

    def __post_init__(self) -> None:
        if whole_number("n_words", self.n_words, 2) > _MOST_WORDS:
            raise InputError(f"a vocabulary has at most {_MOST_WORDS:,} words; lower `n_words`")
        whole_number("size", self.size, 2)
        whole_number("grid", self.grid)
        whole_number("sample", self.sample, self.n_words)

    @classmethod
    def of(cls, model: WordModel) -> Self:
        return cls(**{name: model.fit.settings[name] for name in _SETTINGS})

    def _n_windows(self, images: Images) -> int:
        return min(self.sample, max(self.n_words, MOST_VALUES // (self.size**2 * images.n_channels)))

    @property
    def least_side(self) -> int:
        return self.size

    def plan_fit(self, images: Images) -> None:
        images.require_size(self.size, "lower `size`, or leave that image out")
        n_values = self.size**2 * min(images.n_channels, MOST_CHANNELS)
        if n_values > _MOST_WINDOW_VALUES:
            raise InputError(
                f"a window of {self.size}x{self.size} holds {n_values:,} values, and a word at most "
                f"{_MOST_WINDOW_VALUES:,}; lower `size`, and reduce the images if their details are large"
            )
        read = self.size**2 * images.n_channels * (2 * images.dtype.itemsize + 4)
        held = min(self._n_windows(images), images.n_pixels) * (read + 24 * n_values + 500)
        task = images.tiles(self.size).block_bytes
        plan_memory("learning words", driver_bytes=held, task_bytes=task, cure="lower `sample` or `size`")

    def fit(self, images: Images, output: Output | None = None) -> WordModel:
        rng = np.random.default_rng([self.seed, 0])
        windows, _ = sample_windows(images, self._n_windows(images), self.size, rng)
        if len(windows) < self.n_words:
            raise InputError(
                f"{self.n_words:,} words need as many windows free of nodata, not {len(windows):,}; "
                "lower `n_words` or `size`, or give more images"
            )
        _log.info("learning %s words from %s random windows", f"{self.n_words:,}", f"{len(windows):,}")
        settings = {name: getattr(self, name) for name in _SETTINGS}
        return WordModel.learn(windows, self.n_words, self.seed, Fit.on(images, settings))

    def n_values(self, n_channels: int) -> int:
        return self.grid**2 * self.n_words

    def _task_bytes(self, images: Images) -> int:
        tiles = images.tiles(self.size)
        return tiles.block_bytes + tiles.block_pixels * (20 * images.n_channels + 16)

    def memory(self, images: Images) -> Memory:
        cure = f"a grid of {self.grid} needs that much, so lower `grid` or `size`"
        images.require_size(self.size + self.grid - 1, cure)
        features = 30 * int(np.diff(images.tiling.group_starts).max()) * self.n_values(images.n_channels)
        return Memory(task=self._task_bytes(images) + features)

    def plan_pass(self, images: Images, model: WordModel | None = None) -> MemoryPlan:
        images.require_size(self.size, "lower `size`, or leave that image out")
        return plan_memory("visual words", task_bytes=self._task_bytes(images))

    def stored_bytes(self, images: Images) -> float:
        return 1.2 * images.n_pixels

    def write_results(self, model: WordModel, images: Images, output: Output) -> Summary:
        work = model.on_scale(images, functools.partial(named, "words", model.words))
        tiles, plan = images.tiles(model.halo), self.plan_pass(images)
        write_results(output, tiles, work, maps={"words": np.int16}, title="words", plan=plan)
        return {"n_words": self.n_words, "size": self.size}


@dataclass(frozen=True)
class WordMaps(WordsMethod):
    """The method as the command has it, which may stop at the vocabulary."""

    maps: bool = True

    def stored_bytes(self, images: Images) -> float:
        return self.maps * super().stored_bytes(images)

    def write_results(self, model: WordModel, images: Images, output: Output) -> Summary:
        if self.maps:
            return super().write_results(model, images, output)
        return {"n_words": self.n_words, "size": self.size}
