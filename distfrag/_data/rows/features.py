"""A store of features as a store of vectors, with a row for each image. Nothing is copied."""

from dataclasses import dataclass, field, replace

import numpy as np

from distfrag._runtime.stores.arrays import StoredArray
from distfrag._runtime.stores.folder import Location, folder_at
from distfrag._runtime.stores.store import Store, digest, find_manifest, open_store

FEATURES = "features"


@dataclass(frozen=True)
class _Origin(StoredArray):
    """For each image, its stack's value, plus its place in the stack if the array is of pages."""

    starts: np.ndarray = field(kw_only=True, compare=False)
    values: np.ndarray = field(kw_only=True, compare=False)

    def read_chunk(self, index: int) -> np.ndarray:
        images = np.arange(index * self.chunk_rows, min(self.shape[0], (index + 1) * self.chunk_rows))
        stacks = np.searchsorted(self.starts, images, side="right") - 1
        places = images - self.starts[stacks] if self.name == "page" else 0
        return (self.values[stacks] + places).astype(np.int32)


def as_patches(store: Store) -> Store:
    """Return a store of features as one of the kind "patches", and any other as it is."""
    if store.kind != FEATURES:
        return store
    vectors, counts = replace(store[FEATURES], dims=("patch", "value")), store["image_pages"].read()
    arrays = {name: each for name, each in store.arrays.items() if each.dims[0] in ("file", "image", "list")}
    arrays["patches"], starts = vectors, np.cumsum(counts) - counts
    for name, column in (("source", "image_source"), ("page", "image_first_page")):
        layout = store.folder, name, vectors.shape[:1], "int32", ("patch",), vectors.chunk_rows
        arrays[name] = _Origin(*layout, starts=starts, values=store[column].read())
    return replace(
        store,
        kind="patches",
        settings={**store.notes.get("ingest", {}), "words": digest(store["word_pictures"].read())},
        summary={**store.summary, "n_patches": vectors.shape[0]},
        arrays=arrays,
    )


def open_patch_store(location: Location) -> Store:
    """Open a store of patches, vectors or features."""
    is_features = (find_manifest(folder_at(location)) or {}).get("kind") == FEATURES
    return as_patches(open_store(location, FEATURES if is_features else "patches"))
