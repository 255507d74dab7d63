"""The job of `ingest` with `vectors=True`."""

import dataclasses
from typing import Any

import numpy as np

from distfrag._data.files.names import input_names
from distfrag._data.ingest.vectors.collection import Collection
from distfrag._data.ingest.vectors.files import BadVectorsError, find_files
from distfrag._data.ingest.vectors.shards import TEXT_IDS, Columns
from distfrag._data.rows.store import declare_patches
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job, Needs
from distfrag._runtime.memory import plan_memory
from distfrag._runtime.options import RESOURCES, Summary
from distfrag._runtime.stores.arrays import BLOCK_BYTES, TEXT, rows_per_block
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import digest
from distfrag._runtime.stores.store_destination import StoreDestination

_APPLY_TO_VECTORS = {
    "inputs",
    "output",
    "vectors",
    "column",
    "id_column",
    "keep_order",
    "dry_run",
    "seed",
    "overwrite",
    "force",
}
_ORIGIN_BYTES, _ARRAYS = 16, 4


def _refuse_image_options(options: Any) -> None:
    for field in dataclasses.fields(options):
        if (
            field.name not in {*_APPLY_TO_VECTORS, *RESOURCES}
            and getattr(options, field.name) != field.default
        ):
            raise InputError(
                f"`{field.name}` is for images, and does not go with `vectors=True`; leave it out"
            )


def _summary(collection: Collection) -> Summary:
    n_rows, n_values = collection.shape
    return {
        "n_files": len(collection.files),
        "n_patches": n_rows,
        "patch_shape": [n_values],
        "dtype": collection.dtype.name,
        "bytes": n_rows * n_values * collection.dtype.itemsize,
        "ids": collection.columns.ids or "row numbers",
    }


class VectorsJob(Job):
    """Its options are those of `ingest`. A dry run has no destination, and reads only headers."""

    def __init__(self, options: Any) -> None:
        _refuse_image_options(options)
        if options.output is None and not options.dry_run:
            raise InputError("ingest needs an `output`, such as vectors.zarr")
        self._columns, self.force = Columns(options.column, options.id_column), options.force
        self._files = find_files(input_names(options.inputs), options.output, keep_order=options.keep_order)
        if not options.dry_run:
            self.destination = StoreDestination(
                options.output,
                "patches",
                settings={"vectors": True, "column": options.column, "id_column": options.id_column},
                inputs={"vectors": digest([(file.name, file.stamp) for file in self._files])},
                overwrite=options.overwrite,
                reads=[file.path for file in self._files],
            )

    def plan(self) -> Needs:
        collection = self._collection = Collection.survey(self._files, self._columns)
        (n_rows, n_values), dtype = collection.shape, collection.dtype
        task_bytes = collection.reading_bytes + 6 * max(BLOCK_BYTES, n_values * dtype.itemsize)
        self._plan = plan_memory("reading vectors", task_bytes=task_bytes, cure="save them in smaller chunks")
        return Needs(
            bytes=n_rows * (n_values * dtype.itemsize + _ORIGIN_BYTES),
            files=_ARRAYS * -(-n_rows // rows_per_block((n_values,), dtype)),
        )

    def work(self, output: Output | None) -> Summary:
        collection = self._collection
        if output is None:
            return _summary(collection)
        (n_rows, n_values), id_dtype = collection.shape, collection.id_dtype
        output.note(id_column=collection.columns.ids)
        output.put("files", np.array([file.name for file in self._files], object), ["file"])
        output.put("file_stamp", np.array([file.stamp for file in self._files], np.int64), ["file"])
        arrays = {"patches": declare_patches(output, n_rows, (n_values,), collection.dtype)}
        for name, dtype in {
            "source": "int32",
            "page": "int32",
            "id": TEXT if id_dtype == TEXT_IDS else id_dtype,
        }.items():
            arrays[name] = output.declare(name, (n_rows,), dtype, ("patch",), arrays["patches"].chunk_rows)
        try:
            collection.copy_to(arrays, self._plan)
        except BadVectorsError:
            output.abandon()  # Every cure changes the files or the settings.
            raise
        return _summary(collection)
