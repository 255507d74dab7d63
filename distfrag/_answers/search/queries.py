"""The QUERY of `search`: stores of rows, or files that are made into rows as the searched ones were."""

from collections.abc import Iterable
from dataclasses import dataclass

from distfrag._data.files.names import input_names
from distfrag._data.files.options import IngestOptions
from distfrag._data.ingest.inputs import names_a_store
from distfrag._data.ingest.patches import IngestJob
from distfrag._data.ingest.vectors.job import VectorsJob
from distfrag._data.rows.arrays import ROW_ARRAYS, Rows
from distfrag._data.rows.checks import require_same_words
from distfrag._data.rows.opening import open_rows
from distfrag._kinds import MODELS
from distfrag._neighbours.queries import require_comparable
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job, run_job
from distfrag._runtime.options import ApplyOptions, Location
from distfrag._runtime.stores.store import open_store

_READ_ALIKE = ("size", "channels", "resize", "log", "depth", "transparency", "exif")


def _holds_rows(name: str) -> bool:
    return names_a_store(name) and open_store(name).kind in ROW_ARRAYS


def _are_vectors(names: list[str], rows: Rows) -> bool:
    """An array may also be an image. Beside patches, it is taken for vectors only if its rows are as long."""
    if not rows.origins.has_images:
        return True
    try:
        found = VectorsJob(IngestOptions(names, vectors=True, dry_run=True)).foretell()
    except InputError:
        return False
    return len(rows.patch_shape) == 1 or found["patch_shape"] == [rows.n_values]


def _making_job(names: list[str], rows: Rows, place: str) -> Job:
    if _are_vectors(names, rows):
        try:
            return VectorsJob(IngestOptions(names, place, vectors=True, keep_order=True, overwrite=True))
        except InputError as error:
            raise InputError(
                f"{rows} has no encoder for images, so queries must be vectors: {error}"
            ) from None
    if (store := rows.stores[0]).kind == "features":
        return MODELS["features"].apply(ApplyOptions(str(store), names, place, overwrite=True))  # type: ignore[arg-type]
    reading = {name: rows.origins.reading[name] for name in _READ_ALIKE if name in rows.origins.reading}
    return IngestJob(IngestOptions(names, place, keep_order=True, overwrite=True, **reading))


@dataclass(frozen=True)
class QueryInput:
    """`job` makes a store of the queries at `place`, unless they are in stores already."""

    names: list[str]
    place: str
    job: Job | None

    @classmethod
    def like(cls, rows: Rows, queries: Location | Iterable[Location], place: str) -> "QueryInput":
        names = input_names(queries)
        if all(are_stored := list(map(_holds_rows, names))):
            return cls(names, place, None)
        if any(are_stored):
            raise InputError(
                "the queries are stores and other files together; search with one kind at a time"
            )
        job = _making_job(names, rows, place)
        assert job.destination is not None
        job.destination.keeps_same = True
        return cls(names, place, job)

    def open(self, rows: Rows) -> Rows:
        """Return the queries, if they can be compared with `rows`."""
        if self.job is not None:
            run_job(self.job)
        queries = open_rows(self.names if self.job is None else self.place)
        queries.name = queries.name if self.job is None else "the queries"
        require_comparable(rows, queries)
        require_same_words(str(rows), rows.origins.reading, queries)
        if {rows.origins.reading.get("log"), queries.origins.reading.get("log")} == {True, False}:
            raise InputError(f"only one of {rows} and {queries} holds logarithms; ingest with the same `log`")
        if rows.origins.has_images and queries.origins.has_images and rows.dtype != queries.dtype:
            raise InputError(
                f"the pixels of {rows} are {rows.dtype}, but those of {queries} are {queries.dtype}; "
                f"ingest the queries with `depth='{rows.dtype}'`, and give their store"
            )
        return queries
