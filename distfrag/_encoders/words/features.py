"""The job of `features`: a store of vectors, or a file that is streamed from such a store."""

import functools
import os
from typing import IO, Any

import numpy as np

from distfrag._data.images.collection import Images
from distfrag._data.images.results import write_results
from distfrag._data.images.sources import Sources
from distfrag._data.ingest.inputs import ImageInput, scratch_place
from distfrag._encoders.words import job
from distfrag._encoders.words.estimator import VisualWords
from distfrag._encoders.words.mapping import Findings, FindingsJob
from distfrag._encoders.words.options import FeaturesOptions
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job, Needs, plan_job, run_job
from distfrag._runtime.options import ApplyOptions, Location, Summary
from distfrag._runtime.parameters import seed_from, whole_number
from distfrag._runtime.sources import Computed, chunks_of
from distfrag._runtime.stores.arrays import StoredArray
from distfrag._runtime.stores.file_destination import FileDestination
from distfrag._runtime.stores.folder import folder_at
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store, open_store
from distfrag._runtime.tables import Columns, Lists, blocks_in_turn, plan_table, write_table

_FILES = (".parquet", ".pq", ".npy")
_KEYS_AT_ONCE = 100_000


class Features(Findings):
    kind = "features"

    def _plan_pass(self, images: Images) -> None:
        self.model._check_grid(images)
        self.model._plan(images, self.model.grid)

    def stored_bytes(self, images: Images) -> float:
        return float(2 * 4 * len(images) * self.model.grid**2 * self.model.n_words)  # They are copied once.

    def _write(self, images: Images, output: Output) -> Summary:
        words, grid = self.model._model, self.model.grid
        sums = functools.partial(job.named, "features", functools.partial(words.score_sums, grid))
        work, row = self.model._on_scale(images, sums), words.features(grid)
        tiles, plan = images.tiles(words.halo), self.model._plan(images, grid)
        write_results(output, tiles, work, rows={"features": row}, title="features", plan=plan)
        return {"n_features": row.shape[0]}


def key_columns(sources: Sources, files: StoredArray, images: np.ndarray) -> Columns:
    """Return the file and the page of some images."""
    numbers, pages = sources.origins(images)
    return {"file": files.take(numbers), "page": pages}


def _keys(sources: Sources, files: StoredArray, index: int) -> Columns:
    stop = min(len(sources), (index + 1) * _KEYS_AT_ONCE)
    return key_columns(sources, files, np.arange(index * _KEYS_AT_ONCE, stop))


def _rows(sources: Sources, files: StoredArray, features: StoredArray, index: int) -> Columns:
    vectors = features.read_chunk(index)
    keys = key_columns(sources, files, index * features.chunk_rows + np.arange(len(vectors)))
    return {**keys, "features": Lists(vectors.shape[1] * np.arange(len(vectors) + 1), vectors.ravel())}


class _KeysJob(Job):
    """The table beside a .npy file that names its rows."""

    destination: FileDestination
    store: Store

    def __init__(self, array: FileDestination) -> None:
        self.destination = FileDestination(f"{array}.csv", [".csv"], overwrite=array.overwrite)

    def work(self, output: IO[bytes]) -> Summary:
        sources = Sources(self.store)
        read = functools.partial(_keys, sources, self.store["files"])
        write_table(Computed(read, len(sources), _KEYS_AT_ONCE), output, ".csv")
        return {"keys": str(self.destination)}


class _FileJob(Job):
    """The vectors go to a hidden store beside the file first, so that workers can write them and resume."""

    destination: FileDestination

    def __init__(
        self, features: Features, source: ImageInput, saved: Store | None, output: Location, overwrite: bool
    ) -> None:
        reads = [*source.reads, *([] if saved is None else [saved])]
        self.destination = FileDestination(output, _FILES, overwrite=overwrite, reads=reads)
        self._keys = _KeysJob(self.destination) if self.destination.suffix == ".npy" else None
        parent, _, name = self.destination.place.location.rpartition("/")
        self._vectors = FindingsJob(features, source, saved, f"{parent}/.{name}.features.zarr", True)
        self._vectors.destination.keeps_same = True

    def plan(self) -> Needs | None:
        if self._keys is not None:
            self._keys.destination.check()
        plan_table()
        self._vectors.force = self.force
        if self._vectors.destination.check() is None:
            plan_job(self._vectors)
        return None

    def work(self, output: IO[bytes]) -> Summary:
        summary = run_job(self._vectors)
        store = open_store(str(self._vectors.destination))
        features = store["features"]
        if self._keys is None:
            read = functools.partial(_rows, Sources(store), store["files"], features)
            write_table(Computed(read, features.shape[0], features.chunk_rows), output, ".parquet")
        else:
            header: Any = {"descr": "<f4", "fortran_order": False, "shape": features.shape}
            np.lib.format.write_array_header_1_0(output, header)
            for vectors in blocks_in_turn(chunks_of(features)):
                output.write(np.ascontiguousarray(vectors, "<f4").data)
            self._keys.store = store
            summary |= run_job(self._keys)
        return {"path": str(self.destination), **summary, "bytes": output.tell()}

    def conclude(self, summary: Summary) -> Summary:
        self._vectors.destination.place.remove("")
        return summary


def _ending(output: Location) -> str:
    return os.path.splitext(folder_at(output).location)[1].lower()


def _job(model: VisualWords, inputs: Any, saved: Store | None, options: Any) -> Job:
    if _ending(options.output) not in (*_FILES, ".zarr"):
        raise InputError(
            f"cannot tell how to write {options.output}; end the output in .parquet, .npy or .zarr"
        )
    source = ImageInput(inputs, scratch_place(options.output), options, like=saved)
    make = FindingsJob if _ending(options.output) == ".zarr" else _FileJob
    made = make(Features(model), source, saved, options.output, options.overwrite)
    made.force = getattr(options, "force", False)
    return made


def features_job(options: FeaturesOptions) -> Job:
    given = {name: value for name in ("n_words", "size") if (value := getattr(options, name)) is not None}
    if options.words is None:
        saved, model = None, VisualWords(**given, grid=options.grid, random_state=seed_from(options.seed))
        model._check_parameters()
    else:
        saved = job.open_words(options.words)
        model = VisualWords._from_store(saved).set_params(grid=whole_number("grid", options.grid))
        for name, value in given.items():
            if value != getattr(model, name):
                raise InputError(
                    f"the words of {saved} have `{name}={getattr(model, name)}`; leave `{name}` out"
                )
    return _job(model, options.inputs, saved, options)


def apply_job(options: ApplyOptions) -> Job:
    """A vocabulary gives word maps, unless it came with features or the output is a file of them."""
    saved = open_store(options.model, "words", "features")
    if saved.kind == "words" and _ending(options.output) not in _FILES:
        return job.apply_job(options)
    return _job(VisualWords._from_store(saved), options.input, saved, options)
