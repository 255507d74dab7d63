"""What `words` stores, and the jobs of `apply` with a vocabulary."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from distfrag._data.images.collection import Images
from distfrag._data.images.results import write_results
from distfrag._data.images.tiles import Tile
from distfrag._encoders.words.estimator import VisualWords
from distfrag._encoders.words.mapping import Findings, applying
from distfrag._runtime.job import Job
from distfrag._runtime.options import ApplyOptions, Location, Summary
from distfrag._runtime.stores.folder import folder_at
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store, is_store, open_store


def open_words(location: Location) -> Store:
    """Open the vocabulary in a folder that `words` made, or a store that holds one."""
    inside = folder_at(location).path("words.zarr")
    return open_store(
        inside if not is_store(location) and is_store(inside) else location, "words", "features"
    )


def named(name: str, work: Callable[[Tile], np.ndarray], tile: Tile) -> dict[str, np.ndarray]:
    return {name: work(tile)}


class WordMaps(Findings):
    kind = "words"

    def __init__(self, model: VisualWords, *, maps: bool = True) -> None:
        super().__init__(model)
        self._maps = maps

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "maps": self._maps}

    def stored_bytes(self, images: Images) -> float:
        return 1.2 * images.n_pixels * self._maps

    def _write(self, images: Images, output: Output) -> Summary:
        model: VisualWords = self.model
        if self._maps:
            work = model._on_scale(images, functools.partial(named, "words", model._model.words))
            tiles, plan = images.tiles(model._model.halo), model._plan(images)
            write_results(output, tiles, work, maps={"words": np.int16}, title="words", plan=plan)
        else:
            output.note(ingest=model._reading)
        return {"n_words": model.n_words, "size": model.size}


def apply_job(options: ApplyOptions) -> Job:
    return applying(WordMaps, VisualWords, options)
