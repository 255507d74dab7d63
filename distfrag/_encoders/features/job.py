"""The job of `features`: a store of vectors, or a file that is streamed from such a store."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import IO

import numpy as np

from distfrag._data.ingest import mapping
from distfrag._data.ingest.inputs import ImageInput, scratch_place
from distfrag._data.ingest.mapping import MappingJob
from distfrag._data.rows.origins import Origins
from distfrag._encoders.encoder import EncoderModel, Recipe
from distfrag._encoders.features.method import FeaturesMethod, read_encoder
from distfrag._encoders.features.options import FeaturesOptions
from distfrag._encoders.resizing import Resizing
from distfrag._encoders.words.method import WordMaps, WordsMethod
from distfrag._encoders.words.model import WordModel, open_words
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job, Needs, plan_job, run_job
from distfrag._runtime.options import ApplyOptions, Location, Summary
from distfrag._runtime.parameters import seed_from
from distfrag._runtime.sources import Computed, chunks_of
from distfrag._runtime.stores.arrays import StoredArray
from distfrag._runtime.stores.file_destination import FileDestination
from distfrag._runtime.stores.folder import folder_at
from distfrag._runtime.stores.store import Store, open_store
from distfrag._runtime.tables import Columns, Lists, blocks_in_turn, plan_table, write_table

_FILES = (".parquet", ".pq", ".npy")


def _keys(origins: Origins, features: StoredArray, index: int) -> Columns:
    first = index * features.chunk_rows
    return origins.take(np.arange(first, min(features.shape[0], first + features.chunk_rows)))


def _rows(origins: Origins, features: StoredArray, index: int) -> Columns:
    vectors = features.read_chunk(index)
    lists = Lists(vectors.shape[1] * np.arange(len(vectors) + 1), vectors.ravel())
    return {**_keys(origins, features, index), "features": lists}


def _table(store: Store, columns: Callable[[Origins, StoredArray, int], Columns]) -> Computed:
    features = store["features"]
    return Computed(
        functools.partial(columns, Origins.of(store), features), features.shape[0], features.chunk_rows
    )


class _KeysJob(Job):
    """The table beside a .npy file that names its rows."""

    destination: FileDestination
    store: Store

    def __init__(self, array: FileDestination, reads: Sequence[Location | Store]) -> None:
        self.destination = FileDestination(f"{array}.csv", [".csv"], overwrite=array.overwrite, reads=reads)

    def work(self, output: IO[bytes]) -> Summary:
        write_table(_table(self.store, _keys), output, ".csv")
        return {"keys": str(self.destination)}


class _FileJob(Job):
    """The vectors go to a hidden store beside the file first, so that workers can write them and resume."""

    destination: FileDestination

    def __init__(self, vectors: MappingJob[EncoderModel], output: Location, overwrite: bool) -> None:
        self.destination = FileDestination(output, _FILES, overwrite=overwrite, reads=vectors.reads)
        self._keys = _KeysJob(self.destination, vectors.reads) if self.destination.suffix == ".npy" else None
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
            write_table(_table(store, _rows), output, ".parquet")
        else:
            header = {"descr": "<f4", "fortran_order": False, "shape": features.shape}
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
    method: FeaturesMethod,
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
        model=None if saved is None else method.adopt(read_encoder(saved)),
        stores={} if saved is None else {"model": saved},
    )
    made = vectors if is_store else _FileJob(vectors, options.output, options.overwrite)
    made.force = getattr(options, "force", False)
    return made


def _words(options: FeaturesOptions, saved: Store | None) -> WordsMethod:
    given = {
        name: value for name in ("n_words", "size", "grid") if (value := getattr(options, name)) is not None
    }
    if saved is None:
        return WordsMethod(**given, seed=seed_from(options.seed))
    words = dataclasses.replace(
        WordsMethod.of(WordModel.read(saved)), grid=given.pop("grid", WordsMethod.grid)
    )
    for name, value in given.items():
        if value != getattr(words, name):
            raise InputError(f"the words of {saved} have `{name}={getattr(words, name)}`; leave `{name}` out")
    return words


def features_job(options: FeaturesOptions) -> Job:
    recipe: Recipe
    if options.encoder == WordsMethod.kind:
        saved = None if options.words is None else open_words(options.words)
        recipe = _words(options, saved)
    else:
        for name in ("words", "n_words", "grid"):
            if getattr(options, name) is not None:
                raise InputError(f"`{name}` applies only to `encoder='words'`; leave it out")
        saved, recipe = None, Resizing.named(options.encoder, options.size, seed_from(options.seed))
    return _job(FeaturesMethod(recipe, options.tile, options.keep_blank), options.inputs, saved, options)


def apply_job(options: ApplyOptions) -> Job:
    """A vocabulary gives word maps, unless it came with features or the output is a file of them."""
    saved = open_store(options.model, "words", "features")
    if saved.kind == "words" and _ending(options.output) not in _FILES:
        return mapping.apply_job(WordMaps, options)
    return _job(FeaturesMethod.of(read_encoder(saved)), options.input, saved, options)
