"""The job of `ingest` with `vectors=True`."""

import dataclasses
import logging

from distfrag._data.files.failures import bad_file
from distfrag._data.files.find import VECTORS
from distfrag._data.files.options import IngestOptions
from distfrag._data.ingest.job import FilesJob
from distfrag._data.ingest.vectors.collection import Collection
from distfrag._data.ingest.vectors.tables import Columns
from distfrag._data.rows.store import declare_patches
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Needs
from distfrag._runtime.options import RESOURCES, Summary
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import digest

_APPLY_TO_VECTORS = {"inputs", "output", "vectors", "column", "id_column", "keep_order", "dry_run"}
_APPLY_TO_VECTORS |= {"seed", "overwrite", "force", *RESOURCES}
_ORIGIN_BYTES = 16

_log = logging.getLogger("distfrag")


class VectorsJob(FilesJob):
    def __init__(self, options: IngestOptions) -> None:
        for field in dataclasses.fields(options):
            if field.name not in _APPLY_TO_VECTORS and getattr(options, field.name) != field.default:
                raise InputError(
                    f"`{field.name}` is for images, and does not go with `vectors=True`; leave it out"
                )
        self._columns = Columns(options.column, options.id_column)
        super().__init__(
            options, VECTORS, {"vectors": True, "column": options.column, "id_column": options.id_column}
        )
        if self._listing.bad:
            raise bad_file(*min(self._listing.bad.items()), can_skip=False)
        if others := self._listing.others():
            _log.warning("passed over in the search for vectors: %s", others)

    def _fingerprint(self, stamps: dict[str, int]) -> str:
        return digest(list(stamps.items()))

    def plan(self) -> Needs:
        collection = self._collection = Collection.survey(self._listing.entries, self._columns)
        (n_rows, n_values), self._plan = collection.shape, collection.plan()
        return Needs(
            bytes=n_rows * (n_values * collection.dtype.itemsize + _ORIGIN_BYTES),
            files=(1 + len(collection.origin_types)) * -(-n_rows // collection.block_rows),
        )

    def foretell(self) -> Summary:
        self.plan()
        return self._summary()

    def _summary(self) -> Summary:
        collection, (n_rows, n_values) = self._collection, self._collection.shape
        return {
            "n_files": len(collection.files),
            "n_patches": n_rows,
            "patch_shape": [n_values],
            "dtype": collection.dtype.name,
            "bytes": n_rows * n_values * collection.dtype.itemsize,
            "ids": collection.columns.ids or "row numbers",
        }

    def _fill(self, output: Output) -> Summary:
        collection = self._collection
        (n_rows, n_values), id_bytes = collection.shape, collection.id_bytes
        output.note(id_column=collection.columns.ids, id_bytes=id_bytes)
        arrays = {"patches": declare_patches(output, n_rows, (n_values,), collection.dtype, id_bytes)}
        for name, dtype in collection.origin_types.items():
            arrays[name] = output.declare(name, (n_rows,), dtype, ("patch",), arrays["patches"].chunk_rows)
        collection.copy_to(arrays, self._plan)
        return self._summary()
