"""The job of `ingest` with `vectors=True`."""

import dataclasses
import logging
import os

import numpy as np

from distfrag._data.files.access import Entry
from distfrag._data.files.failures import BadFileError, printable
from distfrag._data.files.find import VECTORS, find_inputs
from distfrag._data.files.names import input_names
from distfrag._data.files.options import IngestOptions
from distfrag._data.ingest.vectors.collection import Collection
from distfrag._data.ingest.vectors.files import bad_vectors
from distfrag._data.ingest.vectors.tables import Columns
from distfrag._data.rows.store import declare_patches
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job, Needs
from distfrag._runtime.options import RESOURCES, Summary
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
_ORIGIN_BYTES = 16
_FORMATS = "NumPy, Parquet, HDF5, Zarr or .pt"

_log = logging.getLogger("distfrag")


def _refuse_image_options(options: IngestOptions) -> None:
    for field in dataclasses.fields(options):
        if (
            field.name not in {*_APPLY_TO_VECTORS, *RESOURCES}
            and getattr(options, field.name) != field.default
        ):
            raise InputError(
                f"`{field.name}` is for images, and does not go with `vectors=True`; leave it out"
            )


def _find_files(options: IngestOptions) -> list[Entry]:
    names, output = input_names(options.inputs), None if options.output is None else os.fspath(options.output)
    listing = find_inputs(names, VECTORS, output=output, keep_order=options.keep_order)
    if listing.bad:
        raise bad_vectors(*min(listing.bad.items()))
    visible = [(kind, count) for kind, count in listing.passed_over.most_common() if kind != "hidden file"]
    others = ", ".join(f"{kind} ({count:,})" for kind, count in visible[:6])
    if not listing.entries:
        only = f", only {others}" if others else ""
        raise InputError(
            f"found no vectors in {printable(', '.join(names[:3]))}{only}; give {_FORMATS} files"
        )
    if others:
        _log.warning("passed over in the search for %s files: %s", _FORMATS, others)
    return listing.entries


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
    """Its options are those of `ingest`. A dry run has no destination, and reads only headers and ids."""

    def __init__(self, options: IngestOptions) -> None:
        _refuse_image_options(options)
        if options.output is None and not options.dry_run:
            raise InputError("ingest needs an `output`, such as vectors.zarr")
        self._columns, self.force = Columns(options.column, options.id_column), options.force
        self._files = _find_files(options)
        if options.output is not None and not options.dry_run:
            self.destination = StoreDestination(
                options.output,
                "patches",
                settings={"vectors": True, "column": options.column, "id_column": options.id_column},
                inputs={"vectors": digest([(printable(file.name), file.version) for file in self._files])},
                overwrite=options.overwrite,
                reads=[file.path for file in self._files],
            )

    def plan(self) -> Needs:
        collection = self._collection = Collection.survey(self._files, self._columns)
        (n_rows, n_values), self._plan = collection.shape, collection.plan()
        return Needs(
            bytes=n_rows * (n_values * collection.dtype.itemsize + _ORIGIN_BYTES),
            files=(1 + len(collection.origin_types)) * -(-n_rows // collection.block_rows),
        )

    def work(self, output: Output | None) -> Summary:
        collection = self._collection
        if output is None:
            return _summary(collection)
        (n_rows, n_values), id_bytes = collection.shape, collection.id_bytes
        output.note(id_column=collection.columns.ids, id_bytes=id_bytes)
        output.put("files", np.array([printable(file.name) for file in self._files], object), ["file"])
        output.put("file_stamp", np.array([file.version for file in self._files], np.int64), ["file"])
        arrays = {"patches": declare_patches(output, n_rows, (n_values,), collection.dtype, id_bytes)}
        for name, dtype in collection.origin_types.items():
            arrays[name] = output.declare(name, (n_rows,), dtype, ("patch",), arrays["patches"].chunk_rows)
        try:
            collection.copy_to(arrays, self._plan)
        except BadFileError:
            output.abandon()  # Every cure changes the files or the settings.
            raise
        return _summary(collection)
