"""The stores of one run, checked to belong together, and where their patches were cut."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from distfrag._data.images.windows import cut_as_for
from distfrag._data.rows.features import as_patches
from distfrag._data.rows.relatives import find_patches, stores_in
from distfrag._kinds import KINDS, MODELS
from distfrag._runtime.errors import InputError, StoreError
from distfrag._runtime.stores.folder import Folder, Location, folder_at
from distfrag._runtime.stores.store import Store, is_store, open_store

if TYPE_CHECKING:
    from distfrag._methods.fragments.estimator import Fragmenter
    from distfrag._methods.syntax.estimator import SyntaxAnalyzer

RUN_KINDS = ("patches", *(name for name, kind in KINDS.items() if kind.columns))  # The rows and their labels.


@dataclass
class Results:
    """Whichever of the stores a folder holds, by kind."""

    folder: Folder
    stores: dict[str, Store]

    def __contains__(self, kind: str) -> bool:
        return kind in self.stores

    def __getitem__(self, kind: str) -> Store:
        if kind == "patches" and kind not in self.stores:
            raise InputError(
                f"the patches of {self.folder} were not found; put their store (such as patches.zarr) in one "
                "folder with the others"
            )
        if kind not in self.stores:
            raise InputError(
                f"there is no {kind}.zarr in {self.folder}; give a folder that has one, "
                f"or make it with `distfrag {KINDS[kind].maker}`"
            )
        return self.stores[kind]

    @property
    def n_patches(self) -> int:
        # A k-means store may hold only a model, so it is asked last.
        return int(min(self.stores.values(), key=lambda store: store.kind == "kmeans").summary["n_patches"])

    @property
    def origins(self) -> Store | None:
        """A store that says where each patch was cut."""
        return next((store for store in self.stores.values() if "source" in store), None)

    @property
    def has_labels(self) -> bool:
        """Whether there is a cluster for each patch. A model saved from Python has only its centres."""
        return "kmeans" in self and "labels" in self["kmeans"]

    @cached_property
    def fragmenter(self) -> "Fragmenter":
        return MODELS["fragments"].load(self["fragments"])

    @cached_property
    def analyzer(self) -> "SyntaxAnalyzer":
        analyzer = MODELS["syntax"].load(self["syntax"])
        if "fragments" in self:
            analyzer._collection(self.fragmenter.code_)  # Refuses the grammar of another codebook.
        return analyzer

    @property
    def n_levels(self) -> int:
        return int(self["syntax"].summary["n_levels"]) if "syntax" in self else 0

    @property
    def patch_shape(self) -> tuple[int, ...]:
        """The shape of a patch, which is () if only a syntax store is here."""
        for kind, name in (("patches", "patches"), ("kmeans", "centers")):
            if kind in self:
                return self[kind][name].shape[1:]
        return tuple(self["fragments"].notes["patch_shape"]) if "fragments" in self else ()


def _traits(store: Store) -> dict[str, object]:
    """Return what a store must agree on with the others. One saved from Python does not name its input."""
    traits: dict[str, object] = {}
    if store.kind not in RUN_KINDS:
        return traits
    if store.kind != "kmeans" or "labels" in store:
        count = traits["number"] = store.summary["n_patches"]
        rows = [
            store[name].chunk_rows
            for name in ("patches", "labels")
            if store.kind != "syntax" and name in store
        ]
        traits["block size"] = min(count, *rows or [store.notes["block_rows"]])
    if store.kind == "fragments":
        traits["shape"] = tuple(store.notes["patch_shape"])
    elif store.kind != "syntax":
        traits["shape"] = store["patches" if store.kind == "patches" else "centers"].shape[1:]
    if "patches" in store.inputs:
        traits["input"] = store.inputs["patches"]
    return traits


def _check_together(stores: dict[str, Store]) -> None:
    for store, other in itertools.permutations(stores.values(), 2):
        if store.inputs.get(other.kind, other.fingerprint) != other.fingerprint:
            raise StoreError(
                f"{store} was made from another store than {other}; "
                f"run `distfrag {KINDS[store.kind].maker}` again with `overwrite=True`, or move it away"
            )
    for store, other in itertools.combinations(stores.values(), 2):
        ours, theirs = _traits(store), _traits(other)
        for name in sorted(ours.keys() & theirs.keys()):
            if ours[name] != theirs[name]:
                raise StoreError(
                    f"{store} and {other} describe different patches (their {name} differs); "
                    "move one of them away"
                )


def _goes_with(store: Store, stores: dict[str, Store]) -> bool:
    try:
        _check_together({**stores, store.kind: store})
    except StoreError:
        return False
    return True


def _add_input(stores: dict[str, Store]) -> None:
    """Add the patches that the stores were made from, wherever they are and whatever their name."""
    wanted = {store.inputs.get("patches") for store in stores.values()}
    if "patches" in stores and stores["patches"].fingerprint in wanted:
        return
    found = (find_patches(store, cut_as_for) for store in stores.values())
    if (patches := next(filter(None, found), None)) is not None:
        stores["patches"] = patches


def _open_folder(folder: Folder, kinds: Sequence[str]) -> dict[str, Store]:
    """A store that is named after its kind counts. Failing that, the only one that goes with the rest."""
    names = folder.names()
    stores = {
        kind: open_store(folder.path(f"{kind}.zarr"), kind) for kind in kinds if f"{kind}.zarr" in names
    }
    has_named_result = bool(stores.keys() - {"patches"})
    _add_input(stores)
    others = list(map(as_patches, stores_in(folder))) if stores.keys() != set(kinds) else []
    for kind in sorted(set(kinds) - stores.keys(), key=lambda kind: (kind == "patches", kind)):
        found = [store for store in others if store.kind == kind and _goes_with(store, stores)]
        found = [store for store in found if store.inputs.keys() & {"patches", "fragments"}] or found
        if kind in stores or not found or (has_named_result and len(found) > 1):
            continue
        if len(found) > 1:
            listed = ", ".join(store.folder.location.rpartition("/")[2] for store in found[:5])
            raise InputError(f"{folder} holds several {kind} stores ({listed}); give the one that is meant")
        stores[kind] = found[0]
        _add_input(stores)
    return stores


def open_results(location: Location, kinds: Sequence[str] = RUN_KINDS) -> Results:
    """Open the stores of these kinds in a folder, or a single store, with the patches that they describe."""
    if not isinstance(location, str | os.PathLike):
        raise InputError(
            f"expected the path of a run's folder or of a store, not a {type(location).__name__}; "
            "write a model to one with its `save` method"
        )
    folder = folder_at(location)
    if is_store(location):
        store = as_patches(open_store(location))
        stores = {store.kind: store}
        _add_input(stores)
    elif not (stores := _open_folder(folder, kinds)):
        raise InputError(
            f"{folder} holds none of {', '.join(f'{kind}.zarr' for kind in kinds)}, nor such a store by "
            "another name; give the folder that `distfrag run` wrote, or one store"
        )
    _check_together(stores)
    return Results(folder, {kind: stores[kind] for kind in KINDS if kind in stores})
