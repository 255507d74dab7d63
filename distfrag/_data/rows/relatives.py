"""Finding the stores that a store was made from: by their fingerprints, whatever their names."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from distfrag._data.rows.features import as_patches
from distfrag._data.rows.joined import join_stores, parts_of
from distfrag._runtime.errors import InputError
from distfrag._runtime.stores.folder import Folder, folder_at
from distfrag._runtime.stores.store import Store, open_store


def _parent(folder: Folder) -> Folder:
    return folder_at(folder.location.rpartition("/")[0] or "/")


def made_from(patches: Store, output: Folder) -> dict[str, Any]:
    """Return what a result's summary must hold for its input to be found: nothing, for one beside it."""
    parts = parts_of(patches)
    is_beside = _parent(patches.folder) == _parent(output) and str(patches).endswith(".zarr")
    if len(parts) == 1 and is_beside:
        return {}
    return {"made_from": [{"path": str(part), "fingerprint": part.fingerprint} for part in parts]}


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


def find_patches(store: Store, cut: Callable[[Store, Store, list[str]], Store]) -> Store | None:
    """Return the patches that a store was made from, if they are beside it or still where they were.

    ``cut(store, candidate, fingerprints)`` turns a store of whole images into the patches that are wanted.
    """
    if "patches" not in store.inputs:
        return None
    noted = store.summary.get("made_from", [])
    wanted = [each["fingerprint"] for each in noted] or [store.inputs["patches"]]
    candidates = [*_opened([each["path"] for each in noted]), *stores_in(_parent(store.folder))]
    distinct = {candidate.fingerprint: candidate for candidate in candidates}.values()
    found = {each.fingerprint: each for each in (cut(store, as_patches(one), wanted) for one in distinct)}
    return join_stores([found[each] for each in wanted]) if found.keys() >= set(wanted) else None
