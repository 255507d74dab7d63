"""Reading a store: its manifest, which the root's attributes hold, and its arrays."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from distfrag._errors import StoreError
from distfrag._storage.arrays import ROOT, StoredArray
from distfrag._storage.folder import Folder, Location, folder_at

FORMAT_VERSION = 1

MAKERS = {"patches": "ingest", "kmeans": "kmeans", "fragments": "fragment", "syntax": "syntax"}


def plain(value: Any) -> Any:
    """Return a value as JSON would give it back, NumPy numbers and tuples included."""
    return json.loads(json.dumps(value, default=lambda other: other.tolist(), allow_nan=False))


def digest(*parts: Any) -> str:
    """Return a short fingerprint of arrays and JSON values."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype != object:
            hasher.update(f"{part.dtype.str}{part.shape}".encode())
            hasher.update(part.tobytes())
        else:
            hasher.update(json.dumps(plain(part), sort_keys=True).encode())
    return hasher.hexdigest()[:32]


@dataclass
class Store:
    """A store's manifest. `settings` and `inputs` identify the work; `summary` is its outcome."""

    folder: Folder
    kind: str
    settings: dict[str, Any]
    inputs: dict[str, Any]
    notes: dict[str, Any]
    summary: dict[str, Any]
    arrays: dict[str, StoredArray]
    complete: bool
    fingerprint: str

    def __str__(self) -> str:
        return str(self.folder)

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def __getitem__(self, name: str) -> StoredArray:
        if name not in self.arrays:
            raise StoreError(f"{self} holds no array named {name!r}, only {', '.join(self.arrays)}")
        return self.arrays[name]

    def manifest(self) -> dict[str, Any]:
        manifest = {
            "format_version": FORMAT_VERSION,
            "kind": self.kind,
            "complete": self.complete,
            "settings": self.settings,
            "inputs": self.inputs,
            "notes": self.notes,
            "summary": self.summary,
            "arrays": {name: array.describe() for name, array in self.arrays.items()},
            "fingerprint": self.fingerprint,
        }
        return dict(plain({**manifest, "checksum": digest(manifest)}))


def find_manifest(folder: Folder) -> dict[str, Any] | None:
    """Return the manifest as it is written, or None if the folder is not a distfrag store."""
    content = folder.read(ROOT)
    if content is None:
        return None
    try:
        manifest = json.loads(content).get("attributes", {}).get("distfrag")
    except (ValueError, AttributeError):
        raise StoreError(
            f"{folder.path(ROOT)} is damaged (not JSON); restore it or remove the store"
        ) from None
    return manifest if isinstance(manifest, dict) else None


def parse_manifest(folder: Folder, manifest: dict[str, Any], *, finished: bool) -> Store:
    version = manifest.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise StoreError(
            f"{folder} has format version {version}, newer than the version {FORMAT_VERSION} "
            "that this release reads; upgrade distfrag"
        )
    if finished and not manifest.get("complete"):
        raise StoreError(f"{folder} is unfinished; run the command that made it again to resume it")
    fields = dict(manifest)
    if fields.pop("checksum", None) != digest(fields):
        raise StoreError(
            f"{folder.path(ROOT)} is damaged (its checksum is wrong); "
            "restore it, or make the store again with --overwrite"
        )
    del fields["format_version"]
    fields["arrays"] = {
        name: StoredArray(
            folder,
            name,
            tuple(a["shape"]),
            a["dtype"],
            tuple(a["dims"]),
            a["chunk_rows"],
            fields["fingerprint"],
        )
        for name, a in fields["arrays"].items()
    }
    return Store(folder, **fields)


def is_store(location: Location) -> bool:
    return find_manifest(folder_at(location)) is not None


def open_store(location: Location, *kinds: str, finished: bool = True) -> Store:
    """Open a finished store of one of `kinds`, or of any kind if none is given."""
    folder = folder_at(location)
    manifest = find_manifest(folder)
    makers = " or ".join(f"`distfrag {MAKERS[kind]}`" for kind in kinds or ["patches"])
    if manifest is None:
        names = folder.names()
        if inside := {f"{kind}.zarr" for kind in kinds or MAKERS}.intersection(names):
            raise StoreError(f"{folder} is a folder of stores; name one, such as {folder.path(min(inside))}")
        if folder.is_file() or names:
            raise StoreError(f"{folder} is not a distfrag store; make one with {makers}")
        raise StoreError(f"there is no store at {folder}; check the path, or make one with {makers}")
    store = parse_manifest(folder, manifest, finished=finished)
    if kinds and store.kind not in kinds:
        raise StoreError(
            f"{folder} is a {store.kind} store, not a {' or '.join(kinds)} store; give one made by {makers}"
        )
    return store
