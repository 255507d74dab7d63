"""Everything that a folder holds and the explorer can show."""

import contextlib
import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from distfrag._data.images.store import KIND as IMAGES
from distfrag._data.rows.arrays import ROW_ARRAYS
from distfrag._data.rows.relatives import stores_in
from distfrag._kinds import KINDS
from distfrag._runtime.errors import InputError
from distfrag._runtime.stores.folder import Folder, Location, folder_at
from distfrag._runtime.stores.store import Store, digest, is_finished, is_store, open_store
from distfrag._views.results import RUN_KINDS, Results, open_results

if TYPE_CHECKING:
    from distfrag._views.report.view import View

_OWN_KINDS = [name for name, kind in KINDS.items() if kind.view]

_log = logging.getLogger("distfrag")


def store_name(store: Store) -> str:
    return store.folder.location.rpartition("/")[2]


def parent_of(folder: Folder) -> Folder:
    return folder_at(folder.location.rpartition("/")[0] or "/")


def nearby_stores(results: Results) -> list[Store]:
    return stores_in(parent_of(results.reads[0].folder))


def made_from(result: Store, images: Store, role: str = "images") -> bool:
    """Say whether a result was made from an image store, by either of the fingerprints that jobs keep."""
    return result.inputs.get(role) in (images.fingerprint, digest(images.settings, images.inputs))


def image_stores(result: Store, nearby: Sequence[Store], role: str = "images") -> Iterator[Store]:
    """Yield the image stores beside a result, and then the one whose path it noted."""
    noted = [place for place in [result.summary.get(role)] if isinstance(place, str)]
    stores = itertools.chain(nearby, map(open_store, filter(is_finished, noted)))
    return (store for store in stores if store.kind == IMAGES or role != "images")


def source_images(result: Store, nearby: Sequence[Store], role: str) -> Store | None:
    return next((each for each in image_stores(result, nearby, role) if made_from(result, each, role)), None)


@dataclass
class Found:
    """`results` are the stores about patches or vectors. The `standalone` ones each have their own view.

    `folder` holds them or, if one store was asked for, is that store. `nearby` is where their images may be.
    """

    folder: Folder
    results: Results | None = None
    standalone: list[Store] = field(default_factory=list)
    nearby: list[Store] = field(default_factory=list)

    @property
    def stores(self) -> list[Store]:
        return [*(self.results.reads if self.results else ()), *self.standalone]

    @cached_property
    def views(self) -> list["View"]:
        views = [make(store) for store in self.standalone if (make := KINDS[store.kind].view)]
        if self.results is not None:
            made = (kind.rows_view(self.results, self.folder) for kind in KINDS.values() if kind.rows_view)
            views += filter(None, made)
        return views

    def one(self, kind: str) -> Store:
        """Return the store that is named after its kind, or the only one of that kind."""
        stores = [store for store in self.standalone if store.kind == kind]
        if not stores:
            raise InputError(
                f"there is no {kind}.zarr in {self.folder}; give a folder that has one, "
                f"or make it with `distfrag {KINDS[kind].maker}`"
            )
        if len(stores) > 1 and store_name(stores[0]) != f"{kind}.zarr":
            listed = ", ".join(map(store_name, stores[:5]))
            raise InputError(f"{self.folder} holds several {kind} stores ({listed}); give the one meant")
        return stores[0]


@contextlib.contextmanager
def _left_out_if_bad(lenient: bool) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not lenient:
            raise
        _log.warning("part of the folder is left out of the report: %s", error)


def _open_rows(folder: Folder, stores: list[Store]) -> Results | None:
    # The models of a sweep differ only in k, and its table speaks for them.
    own = [store for store in stores if "training" not in store.inputs]
    is_named = {f"{kind}.zarr" for kind in ("patches", *RUN_KINDS)} & set(folder.names())
    if not is_named and not any(store.kind in (*ROW_ARRAYS, *RUN_KINDS) for store in own):
        return None
    skips_kmeans = len(own) < len(stores) and not any(store.kind == "kmeans" for store in own)
    return open_results(str(folder), [kind for kind in RUN_KINDS if kind != "kmeans" or not skips_kmeans])


def _open_store(location: Location) -> Found:
    store = open_store(location)
    found = Found(store.folder, nearby=stores_in(parent_of(store.folder)))
    if store.kind in _OWN_KINDS:
        found.standalone.append(store)
    elif store.kind in ROW_ARRAYS or KINDS[store.kind].rows_view:
        found.results = open_results(location)
        if store.kind not in RUN_KINDS:
            found.results.require_rows()  # Refuses a result that has nothing to show once its rows have gone.
    return found


def _open_folders(folders: list[Folder], lenient: bool) -> Found:
    """Of two stores with one name, that of the earlier folder counts."""
    found = Found(folders[-1])
    by_name: dict[str, Store] = {}
    for folder in folders:
        stores = stores_in(folder)
        found.nearby += stores
        by_name = {store_name(store): store for store in stores} | by_name
        with _left_out_if_bad(lenient):
            found.results = found.results or _open_rows(folder, stores)
        for kind in _OWN_KINDS:
            if (name := f"{kind}.zarr") not in by_name and name in folder.names():
                with _left_out_if_bad(lenient):
                    open_store(folder.path(name), kind)  # It says what is wrong with the store.
    for kind in _OWN_KINDS:
        names = sorted(by_name, key=lambda name: (name != f"{kind}.zarr", name))
        found.standalone += [by_name[name] for name in names if by_name[name].kind == kind]
    return found


def open_found(location: Location, final: Folder | None = None) -> Found:
    """Open a folder of results, or one store.

    A command that ends with a report gives its `final` folder, of which `location` may be a draft. It
    must not fail for what other commands left there, so their faults are only warned of.
    """
    if not isinstance(location, str | os.PathLike):
        open_results(location)  # Refuses a model, and says how to save it.
    folder = folder_at(location)
    if is_store(location):
        found = _open_store(location)
    else:
        found = _open_folders([folder] if final in (None, folder) else [folder, final], final is not None)
    if not found.stores:
        makers = ", ".join(f"`{KINDS[kind].maker}`" for kind in _OWN_KINDS)
        raise InputError(
            f"{folder} holds none of the results that can be shown; give a folder that `distfrag run`, "
            f"{makers} wrote, or one of its stores"
        )
    return found
