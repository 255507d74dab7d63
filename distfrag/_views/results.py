"""The stores of one run, checked to belong together, and the rows that they describe."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from distfrag._data.rows.arrays import ROW_ARRAYS, Rows, stored_rows
from distfrag._data.rows.origins import Origins
from distfrag._data.rows.relatives import find_rows, stores_in
from distfrag._kinds import KINDS
from distfrag._runtime.errors import InputError, StoreError
from distfrag._runtime.stores.folder import Folder, Location, folder_at
from distfrag._runtime.stores.store import Store, is_store, open_store

if TYPE_CHECKING:
    from distfrag._methods.fragments.code import FragmentCode
    from distfrag._methods.syntax.code import SyntaxCode

RUN_KINDS = [name for name, kind in KINDS.items() if kind.columns]  # Those that label rows.


@dataclass
class Results:
    """Whichever of the stores a folder holds, by kind, and their rows if those were found."""

    folder: Folder
    stores: dict[str, Store]
    rows: Rows | None = None

    def __contains__(self, kind: str) -> bool:
        return kind in self.stores

    def __getitem__(self, kind: str) -> Store:
        if kind not in self.stores:
            raise InputError(
                f"there is no {kind}.zarr in {self.folder}; give a folder that has one, "
                f"or make it with `distfrag {KINDS[kind].maker}`"
            )
        return self.stores[kind]

    def require_rows(self) -> Rows:
        if self.rows is None:
            raise InputError(
                f"the patches of {self.folder} were not found; put their store (such as patches.zarr) in one "
                "folder with the others"
            )
        return self.rows

    @property
    def reads(self) -> list[Store]:
        """All the stores, those of the rows first."""
        return [*(self.rows.stores if self.rows else ()), *self.stores.values()]

    @property
    def fingerprint(self) -> str | None:
        """That of the rows, whether or not they were found."""
        named = (store.inputs["patches"] for store in self.stores.values() if "patches" in store.inputs)
        return self.rows.fingerprint if self.rows else next(named, None)

    @property
    def n_patches(self) -> int:
        if self.rows:
            return self.rows.n_rows
        # A k-means store may hold only a model, so it is asked last.
        return int(min(self.stores.values(), key=lambda store: store.kind == "kmeans").summary["n_patches"])

    @cached_property
    def origins(self) -> Origins:
        """Those of the rows or, failing that, those that a result carried over."""
        carried = (origins for origins in map(Origins.of, self.stores.values()) if origins.columns)
        return self.rows.origins if self.rows else next(carried, Origins())

    @property
    def has_labels(self) -> bool:
        """Whether there is a cluster for each patch. A model saved from Python has only its centres."""
        return "kmeans" in self and "labels" in self["kmeans"]

    @cached_property
    def fragment_code(self) -> "FragmentCode":
        return KINDS["fragments"].code(self["fragments"])

    @cached_property
    def syntax_code(self) -> "SyntaxCode":
        self.require_one_codebook()
        return KINDS["syntax"].code(self["syntax"])

    def require_one_codebook(self) -> None:
        learned_on = self["syntax"].notes["codebook"]
        if learned_on and "fragments" in self and learned_on != self.fragment_code.codebook_id:
            raise InputError(
                f"{self['syntax']} was learned on another codebook than that of {self['fragments']}; "
                "run `distfrag syntax` again with `overwrite=True`"
            )

    @cached_property
    def values(self) -> Rows | None:
        """The rows or, if their store has gone, their decoding."""
        if self.rows or "fragments" not in self:
            return self.rows
        code = self.fragment_code
        return Rows(code.decode(), block_rows=code.records.block_rows)

    @property
    def window(self) -> tuple[int, int]:
        """The height and width of what a placed row stands for. The vector of a tile has neither."""
        height, width, *_ = self.patch_shape if len(self.patch_shape) > 1 else self.origins.reading["size"]
        return height, width

    @property
    def n_levels(self) -> int:
        return int(self["syntax"].summary["n_levels"]) if "syntax" in self else 0

    @property
    def patch_shape(self) -> tuple[int, ...]:
        """The shape of a patch, which is () if only a syntax store is here."""
        if self.rows:
            return self.rows.patch_shape
        if "kmeans" in self:
            return self["kmeans"]["centers"].shape[1:]
        return tuple(self["fragments"].notes["patch_shape"]) if "fragments" in self else ()


def _traits(store: Store) -> dict[str, object]:
    """Return what a store must agree on with the others. One saved from Python does not name its input."""
    traits: dict[str, object] = {}
    if store.kind not in RUN_KINDS:
        return traits
    if store.kind != "kmeans" or "labels" in store:
        count = traits["number"] = store.summary["n_patches"]
        block_rows = store["labels"].chunk_rows if store.kind == "kmeans" else store.notes["block_rows"]
        traits["block size"] = min(count, block_rows)
    if store.kind == "fragments":
        traits["shape"] = tuple(store.notes["patch_shape"])
    elif store.kind == "kmeans":
        traits["shape"] = store["centers"].shape[1:]
    if "patches" in store.inputs:
        traits["input"] = store.inputs["patches"]
    return traits


def _check_together(results: Results) -> None:
    stores, rows = results.stores.values(), results.rows
    fingerprints = {store.kind: (str(store), store.fingerprint) for store in stores}
    traits = {str(store): _traits(store) for store in stores}
    if rows:
        fingerprints["patches"] = rows.name, rows.fingerprint
        traits[rows.name] = {"number": rows.n_rows, "block size": rows.block_rows, "shape": rows.patch_shape}
    for store, (kind, (other, fingerprint)) in itertools.product(stores, fingerprints.items()):
        if kind != store.kind and store.inputs.get(kind, fingerprint) != fingerprint:
            raise StoreError(
                f"{store} was made from another store than {other}; "
                f"run `distfrag {KINDS[store.kind].maker}` again with `overwrite=True`, or move it away"
            )
    for (one, ours), (other, theirs) in itertools.combinations(traits.items(), 2):
        for name in sorted(ours.keys() & theirs.keys()):
            if ours[name] != theirs[name]:
                raise StoreError(
                    f"{one} and {other} describe different patches (their {name} differs); "
                    "move one of them away"
                )


def _with_rows(results: Results) -> Results:
    """Add the rows that the stores were made from, wherever they are and whatever their name."""
    wanted = {store.inputs.get("patches") for store in results.stores.values()}
    if results.rows and results.rows.fingerprint in wanted:
        return results
    return replace(results, rows=next(filter(None, map(find_rows, results.stores.values())), results.rows))


def _with_store(results: Results, store: Store) -> Results:
    if store.kind in ROW_ARRAYS:
        return replace(results, rows=stored_rows(store))
    return replace(results, stores={**results.stores, store.kind: store})


def _goes_with(store: Store, results: Results) -> bool:
    try:
        _check_together(_with_store(results, store))
    except StoreError:
        return False
    return True


def _open_folder(folder: Folder, kinds: Sequence[str]) -> Results:
    """A store that is named after its kind counts. Failing that, the only one that goes with the rest."""
    results, names = Results(folder, {}), folder.names()
    named = [kind for kind in kinds if f"{kind}.zarr" in names]
    for kind in named:
        results = _with_store(results, open_store(folder.path(f"{kind}.zarr"), kind))
    has_named_result, results = bool(results.stores), _with_rows(results)
    others = stores_in(folder) if len(named) < len(kinds) else []
    for kind in sorted(set(kinds) - set(named), key=lambda kind: (kind == "patches", kind)):
        alike = [kind] if kind != "patches" else () if results.rows else ROW_ARRAYS
        found = [store for store in others if store.kind in alike and _goes_with(store, results)]
        found = [store for store in found if store.inputs.keys() & {"patches", "fragments"}] or found
        if len(found) == 1:
            results = _with_rows(_with_store(results, found[0]))
        elif found and not has_named_result:
            listed = ", ".join(store.folder.location.rpartition("/")[2] for store in found[:5])
            raise InputError(f"{folder} holds several {kind} stores ({listed}); give the one that is meant")
    return results


def open_results(location: Location, kinds: Sequence[str] = RUN_KINDS) -> Results:
    """Open the stores of these kinds in a folder, or a single store, with the patches that they describe."""
    if not isinstance(location, str | os.PathLike):
        raise InputError(
            f"expected the path of a run's folder or of a store, not a {type(location).__name__}; "
            "write a model to one with its `save` method"
        )
    folder, kinds = folder_at(location), ["patches", *kinds]
    if is_store(location):
        results = _with_rows(_with_store(Results(folder, {}), open_store(location)))
    elif not (results := _open_folder(folder, kinds)).reads:
        raise InputError(
            f"{folder} holds none of {', '.join(f'{kind}.zarr' for kind in kinds)}, nor such a store by "
            "another name; give the folder that `distfrag run` wrote, or one store"
        )
    _check_together(results)
    return replace(results, stores={kind: results[kind] for kind in KINDS if kind in results})
