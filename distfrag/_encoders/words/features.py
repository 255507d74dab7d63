"""The job of `features`: a store of vectors, or a file that is streamed from such a store."""

import functools
import os
from collections.abc import Iterable
from typing import IO, Any

import numpy as np

from distfrag._data.images.collection import Images
from distfrag._data.images.results import write_results
from distfrag._data.images.sources import Sources
from distfrag._data.ingest import mapping
from distfrag._data.ingest.inputs import ImageInput, scratch_place
from distfrag._data.ingest.mapping import MappingJob
from distfrag._encoders.words.method import WordMaps, WordsMethod, named
from distfrag._encoders.words.model import WordModel, open_words
from distfrag._encoders.words.options import FeaturesOptions
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job, Needs, plan_job, run_job
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.options import ApplyOptions, Location, Summary
from distfrag._runtime.parameters import seed_from
from distfrag._runtime.sources import Computed, chunks_of
from distfrag._runtime.stores.arrays import StoredArray
from distfrag._runtime.stores.file_destination import FileDestination
from distfrag._runtime.stores.folder import folder_at
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store, open_store
from distfrag._runtime.tables import Columns, Lists, blocks_in_turn, plan_table, write_table

_FILES = (".parquet", ".pq", ".npy")
_KEYS_AT_ONCE = 100_000


class Features(WordsMethod):
    kind = "features"

    def plan_pass(self, images: Images, model: WordModel | None = None) -> MemoryPlan:
        self.require_grid(images)
        return super().plan_pass(images)

    def stored_bytes(self, images: Images) -> float:
        return float(2 * 4 * len(images) * self.grid**2 * self.n_words)  # They are copied once.

    def write_results(self, model: WordModel, images: Images, output: Output) -> Summary:
        work = model.on_scale(images, functools.partial(named, "features", model.score_sums))
        tiles, plan = images.tiles(model.halo), self.plan_pass(images)
        write_results(output, tiles, work, rows={"features": model.features}, title="features", plan=plan)
        return {"n_features": model.features.shape[0]}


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

    def __init__(self, vectors: MappingJob[WordModel], output: Location, overwrite: bool) -> None:
        self.destination = FileDestination(output, _FILES, overwrite=overwrite, reads=vectors.reads)
        self._keys = _KeysJob(self.destination) if self.destination.suffix == ".npy" else None
        self._vectors = vectors
        vectors.destination.overwrite = vectors.destination.keeps_same = True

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


def _job(
    method: Features,
    inputs: Location | Iterable[Location],
    saved: Store | None,
    options: FeaturesOptions | ApplyOptions,
) -> Job:
    if _ending(options.output) not in (*_FILES, ".zarr"):
        raise InputError(
            f"cannot tell how to write {options.output}; end the output in .parquet, .npy or .zarr"
        )
    parent, _, name = folder_at(options.output).location.rpartition("/")
    is_store = _ending(options.output) == ".zarr"
    vectors = MappingJob(
        method,
        {"images": ImageInput(inputs, scratch_place(options.output), options, like=saved)},
        options.output if is_store else f"{parent}/.{name}.features.zarr",
        overwrite=options.overwrite,
        model=saved and WordModel.read(saved).with_grid(method.grid),
        stores=saved and {"model": saved},
    )
    made = vectors if is_store else _FileJob(vectors, options.output, options.overwrite)
    made.force = getattr(options, "force", False)
    return made


def features_job(options: FeaturesOptions) -> Job:
    given = {name: value for name in ("n_words", "size") if (value := getattr(options, name)) is not None}
    if options.words is None:
        return _job(
            Features(**given, grid=options.grid, seed=seed_from(options.seed)), options.inputs, None, options
        )
    saved = open_words(options.words)
    method = Features.of(WordModel.read(saved).with_grid(options.grid))
    for name, value in given.items():
        if value != getattr(method, name):
            raise InputError(
                f"the words of {saved} have `{name}={getattr(method, name)}`; leave `{name}` out"
            )
    return _job(method, options.inputs, saved, options)


def apply_job(options: ApplyOptions) -> Job:
    """A vocabulary gives word maps, unless it came with features or the output is a file of them."""
    saved = open_store(options.model, "words", "features")
    if saved.kind == "words" and _ending(options.output) not in _FILES:
        return mapping.apply_job(WordMaps, options)
    return _job(Features.of(WordModel.read(saved)), options.input, saved, options)
