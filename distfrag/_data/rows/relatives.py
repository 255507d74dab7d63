"""Finding the stores that a store was made from: by their fingerprints, whatever their names."""

import contextlib
from collections.abc import Iterator

from distfrag._data.rows.arrays import ROW_ARRAYS, Rows, stored_rows
from distfrag._data.rows.joined import join_rows
from distfrag._data.rows.windows import windows_fingerprint, windows_of
from distfrag._runtime.errors import InputError
from distfrag._runtime.options import Summary
from distfrag._runtime.stores.folder import Folder, folder_at
from distfrag._runtime.stores.store import Store, open_store


def _parent(folder: Folder) -> Folder:
    return folder_at(folder.location.rpartition("/")[0] or "/")


def made_from(rows: Rows, output: Folder) -> Summary:
    """Return what a result's summary says of its rows: their place, unless beside it, and their gaps."""
    first, *others = rows.stores
    facts: Summary = {}
    if others or _parent(first.folder) != _parent(output) or not str(first).endswith(".zarr"):
        parts = zip(rows.stores, rows.fingerprints, strict=True)
        facts["made_from"] = [{"path": str(store), "fingerprint": each} for store, each in parts]
    return facts | ({"too_small": rows.origins.too_small} if rows.origins.too_small else {})


def _opened(locations: list[str]) -> Iterator[Store]:
    for location in locations:
        with contextlib.suppress(InputError, OSError):  # Whatever it is, it is not the store that is wanted.
            yield open_store(location)


def stores_in(folder: Folder) -> list[Store]:
    """Open the finished stores of a folder whose names end in .zarr."""
    try:
        names = folder.names()
    except OSError:
        return []
    return list(_opened([folder.path(name) for name in names if name.endswith(".zarr")]))


def find_rows(result: Store) -> Rows | None:
    """Return the rows that a result was made from, if they are beside it or still where they were."""
    if "patches" not in result.inputs:
        return None
    noted, reading = result.summary.get("made_from", []), result.notes.get("ingest", {})
    wanted = [each["fingerprint"] for each in noted] or [result.inputs["patches"]]
    found = {
        store.fingerprint if store.kind in ROW_ARRAYS else windows_fingerprint(store, reading): store
        for store in [*_opened([each["path"] for each in noted]), *stores_in(_parent(result.folder))]
    }
    if not found.keys() >= set(wanted):
        return None
    grid = reading.get("size"), reading.get("stride")
    stores = [found[each] for each in wanted]
    return join_rows([stored_rows(s) if s.kind in ROW_ARRAYS else windows_of(s, *grid) for s in stores])
