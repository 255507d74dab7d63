"""Reading a store: its manifest, which the root's attributes hold, and its arrays."""

import hashlib
import json
import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distfrag._kinds import KINDS
from distfrag._runtime.errors import StoreError
from distfrag._runtime.stores.arrays import REMAKE, ROOT, Record, StoredArray, read_sealed, unpack_record
from distfrag._runtime.stores.folder import WORK, Folder, Location, folder_at

FORMAT_VERSION = 3

CHECKPOINTS = f"{WORK}/checkpoints"

_log = logging.getLogger("distfrag")


def plain(value: object) -> Any:
    """Return a value as JSON would give it back, NumPy numbers and tuples included."""
    return json.loads(json.dumps(value, default=lambda other: other.tolist(), allow_nan=False))


def digest(*parts: object) -> str:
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
    settings: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, StoredArray] = field(default_factory=dict)
    complete: bool = False
    fingerprint: str = ""
    format_version: int = FORMAT_VERSION
    method_version: int = 0  # Of the kind, in the release that began an unfinished store.

    def __str__(self) -> str:
        return str(self.folder)

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def __getitem__(self, name: str) -> StoredArray:
        if name not in self.arrays:
            raise StoreError(f"{self} holds no array named {name!r}, only {', '.join(self.arrays)}")
        return self.arrays[name]

    def load_checkpoint(self, name: str) -> Record | None:
        """Return what an unfinished job last saved under this name."""
        if not self.folder.has(f"{CHECKPOINTS}/{name}"):
            return None
        try:
            return unpack_record(read_sealed(self.folder, f"{CHECKPOINTS}/{name}"))
        except StoreError:
            _log.warning("the checkpoint %s of %s is damaged, so that part starts again", name, self)
            return None

    def manifest(self) -> dict[str, Any]:
        manifest = {
            "format_version": self.format_version,
            "kind": self.kind,
            "complete": self.complete,
            "settings": self.settings,
            "inputs": self.inputs,
            "notes": self.notes,
            "summary": self.summary,
            "arrays": {name: array.describe() for name, array in self.arrays.items()},
            "fingerprint": self.fingerprint,
            **({} if self.complete else {"method_version": self.method_version}),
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
        raise StoreError(f"{folder.path(ROOT)} is damaged (its checksum is wrong); {REMAKE}")
    fields["arrays"] = {
        name: StoredArray(
            folder,
            name,
            tuple(a["shape"]),
            a["dtype"],
            tuple(a["dims"]),
            a["chunk_rows"],
            fields["fingerprint"],
            a.get("digest", ""),
        )
        for name, a in fields["arrays"].items()
    }
    return Store(folder, **fields)


def is_store(location: Location) -> bool:
    return find_manifest(folder_at(location)) is not None


def is_finished(location: Location) -> bool:
    return bool((find_manifest(folder_at(location)) or {}).get("complete"))


def open_store(location: Location, *kinds: str, finished: bool = True) -> Store:
    """Open a finished store of one of `kinds`, or of any kind if none is given."""
    folder = folder_at(location)
    manifest = find_manifest(folder)
    makers = " or ".join(dict.fromkeys(f"`distfrag {KINDS[kind].maker}`" for kind in kinds or ["patches"]))
    if manifest is None:
        names = folder.names()
        if inside := {f"{kind}.zarr" for kind in kinds or KINDS}.intersection(names):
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
