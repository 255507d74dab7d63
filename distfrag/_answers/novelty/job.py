"""What `novelty` stores, and the jobs of `apply` with a detector and of `export scores`."""

import functools
from typing import IO

import numpy as np

from distfrag._answers.novelty.estimator import NoveltyDetector
from distfrag._answers.novelty.model import HALO, PEAK, SCORE
from distfrag._data.images.collection import Images
from distfrag._data.images.results import write_results
from distfrag._data.images.sources import Sources, image_origins
from distfrag._encoders.words.features import key_columns
from distfrag._encoders.words.mapping import Findings, applying
from distfrag._runtime.blocks import Block
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job
from distfrag._runtime.memory import plan_memory
from distfrag._runtime.options import ApplyOptions, ExportOptions, Summary
from distfrag._runtime.passes import run_pass
from distfrag._runtime.sources import Computed, chunks_of
from distfrag._runtime.stores.arrays import StoredArray
from distfrag._runtime.stores.file_destination import FileDestination
from distfrag._runtime.stores.folder import folder_at
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import is_store, open_store
from distfrag._runtime.tables import SUFFIXES, Columns, plan_table, write_table

_LISTED = 5  # Images in the summary.
_ROWS_AT_ONCE = 100_000

Ranked = list[tuple[float, int]]  # Scores, each with its image.


def ranking(scores: np.ndarray) -> np.ndarray:
    """Return the images from the most unusual on. Those that are all nodata come last."""
    return np.argsort(-scores, kind="stable")


def _highest_in(block: Block) -> Ranked:
    first = ranking(block.data)[:_LISTED]
    return [(float(block.data[i]), block.start + int(i)) for i in first if not np.isnan(block.data[i])]


def _highest_of(early: Ranked, late: Ranked) -> Ranked:
    return sorted(early + late, key=lambda pair: -pair[0])[:_LISTED]


class HeatMaps(Findings):
    kind = "novelty"

    def stored_bytes(self, images: Images) -> float:
        return 3.5 * images.n_pixels

    def _write(self, images: Images, output: Output) -> Summary:
        model: NoveltyDetector = self.model
        write_results(
            output,
            images.tiles(HALO),
            model._on_scale(images, model._model.results),
            maps={"heat": np.float32},
            rows={"score": SCORE, "peak": PEAK},
            title="scoring",
            plan=model._plan(images),
        )
        highest = run_pass(chunks_of(output["score"]), _highest_in, _highest_of, title="ranking", minor=True)
        listed = []
        for score, image in highest:
            (file,), (page,) = image_origins(output, [image])
            listed.append({"file": str(file), "page": int(page), "score": score})
        return {"most_unusual": listed}


def apply_job(options: ApplyOptions) -> Job:
    return applying(HeatMaps, NoveltyDetector, options)


class ScoresJob(Job):
    """Write the ranked table."""

    destination: FileDestination

    def __init__(self, options: ExportOptions) -> None:
        if options.patches is not None:
            raise InputError("`patches` does not apply to scores; leave it out")
        inside = folder_at(options.input).path("novelty.zarr")
        place = inside if not is_store(options.input) and is_store(inside) else options.input
        self._store = open_store(place, HeatMaps.kind)
        if "score" not in self._store:
            raise InputError(f"{self._store} holds a model and no scores; make some with `distfrag apply`")
        self.destination = FileDestination(
            options.output, SUFFIXES, overwrite=options.overwrite, reads=[self._store]
        )

    def plan(self) -> None:
        plan_table()
        plan_memory("ranking the images", driver_bytes=40 * self._store["score"].shape[0])

    def work(self, output: IO[bytes]) -> Summary:
        scores = self._store["score"].read()
        read = functools.partial(
            _ranked_rows, Sources(self._store), self._store["files"], scores, ranking(scores)
        )
        n_rows = write_table(Computed(read, len(scores), _ROWS_AT_ONCE), output, self.destination.suffix)
        return {"path": str(self.destination), "n_images": n_rows, "bytes": output.tell()}


def _ranked_rows(
    sources: Sources, files: StoredArray, scores: np.ndarray, order: np.ndarray, index: int
) -> Columns:
    images = order[index * _ROWS_AT_ONCE : (index + 1) * _ROWS_AT_ONCE]
    return {**key_columns(sources, files, images), "score": scores[images]}
