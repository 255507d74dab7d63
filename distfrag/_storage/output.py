"""Writing a store: claim it, resume or refuse what is there, fill it, and mark it complete."""

import contextlib
import json
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from distfrag._errors import InputError, StoreError
from distfrag._storage.arrays import (
    RECORD,
    ROOT,
    TEXT,
    Record,
    StoredArray,
    pack_record,
    read_sealed,
    rows_per_block,
    seal,
    unpack_record,
)
from distfrag._storage.claim import Claim
from distfrag._storage.folder import WORK, Folder, Location, folder_at
from distfrag._storage.store import Store, digest, find_manifest, parse_manifest, plain

_CHECKPOINTS = f"{WORK}/checkpoints"
_LITTER = {WORK, ".DS_Store"}

_log = logging.getLogger("distfrag")


class Output(Store):
    """A store that this job may write. If `complete` is already true there is nothing to do."""

    def __init__(self, store: Store, claim: Claim | None = None, *, resumed: bool) -> None:
        super().__init__(**vars(store))
        self.resumed = resumed
        self._claim = claim
        self._contents: dict[str, str] = {}
        self._opened = time.perf_counter()

    def _check_claim(self) -> None:
        if self._claim is None:
            raise RuntimeError(f"{self} is finished and cannot be written")
        self._claim.check()

    def _write_root(self, **extra: Any) -> None:
        self._check_claim()
        root = {"zarr_format": 3, "node_type": "group", "attributes": {"distfrag": self.manifest()}, **extra}
        self.folder.write(ROOT, json.dumps(root, indent=1).encode())

    def is_blank(self) -> bool:
        """Say whether the store holds no chunk and no checkpoint."""
        self._check_claim()
        return not (
            set(self.folder.names()) - {ROOT, WORK} or folder_at(self.folder.path(_CHECKPOINTS)).names()
        )

    def note(self, **decisions: Any) -> None:
        """Record decisions that a resumed job must keep, such as the size of an automatic sample."""
        self.notes.update(plain(decisions))
        self._write_root()

    def declare(
        self, name: str, shape: Sequence[int], dtype: Any, dims: Sequence[str], chunk_rows: int | None = None
    ) -> StoredArray:
        """Add an array, or find it again when resuming. Each of its chunks is one task's to write."""
        shape = tuple(map(int, shape))
        kind = dtype if isinstance(dtype, str) and dtype in (RECORD, TEXT) else np.dtype(dtype).name
        if chunk_rows is None:
            chunk_rows = 1 if kind == RECORD else rows_per_block(shape[1:], "u8" if kind == TEXT else kind)
        array = StoredArray(
            self.folder, name, shape, kind, tuple(dims), max(1, min(int(chunk_rows), shape[0]))
        )
        if self.arrays.get(name) != array:
            sizes = dict(zip(dims, shape, strict=True))
            for other in self.arrays.values():
                clash = any(
                    sizes.get(dim, size) != size for dim, size in zip(other.dims, other.shape, strict=True)
                )
                if clash and other.name != name:
                    raise ValueError(f"{name} and {other.name} give one dimension two sizes")
            if name in self.arrays:
                self.folder.remove(name)
            self.arrays[name] = array
            self._write_root()
        return array

    def put(self, name: str, values: Any, dims: Sequence[str]) -> None:
        """Write a whole array of numbers or strings from the driver."""
        values = np.asarray(values)
        array = self.declare(name, values.shape, TEXT if values.dtype.kind in "OUT" else values.dtype, dims)
        for index in range(array.n_chunks):
            array.write_chunk(index, values[index * array.chunk_rows : (index + 1) * array.chunk_rows])
        self._contents[name] = digest(values.astype(object) if array.dtype == TEXT else values)

    def save_checkpoint(self, name: str, **arrays: Any) -> None:
        """Keep state for a resume. It replaces the last one of that name and goes when the store is done."""
        self._check_claim()
        self.folder.write(f"{_CHECKPOINTS}/{name}", seal(pack_record(arrays)))

    def load_checkpoint(self, name: str) -> Record | None:
        file = f"{_CHECKPOINTS}/{name}"
        return None if self.folder.read(file) is None else unpack_record(read_sealed(self.folder, file))

    def finish(self, summary: Mapping[str, Any]) -> dict[str, Any]:
        """Mark the store complete and return its summary, with this job's `seconds` added.

        Array metadata is written only now, so other Zarr readers never see a half-filled array.
        """
        self._check_claim()
        members = {name: array.zarr_metadata() for name, array in self.arrays.items()}
        for name, metadata in members.items():
            self.folder.write(f"{name}/{ROOT}", json.dumps(metadata, indent=1).encode())
        self.summary = plain({**summary, "seconds": round(time.perf_counter() - self._opened, 3)})
        self.fingerprint = digest(self.kind, self.settings, self.inputs, self.notes, self._contents)
        self.complete = True
        try:
            self._write_root(
                consolidated_metadata={"kind": "inline", "must_understand": False, "metadata": members}
            )
        except BaseException:
            self.complete = False
            raise
        return self.summary


def _differences(old: Store, new: Store) -> str:
    if old.kind != new.kind:
        return f"it is a {old.kind} store"
    settings = [
        f"{name} was {old.settings.get(name)!r} and is now {new.settings.get(name)!r}"
        for name in {**old.settings, **new.settings}
        if old.settings.get(name) != new.settings.get(name)
    ]
    inputs = [
        f"its input ({name}) has changed"
        for name in {**old.inputs, **new.inputs}
        if old.inputs.get(name) != new.inputs.get(name)
    ]
    return ", ".join(settings + inputs)


def _find_same_work(wanted: Store, overwrite: bool) -> Store | None:
    """Return the store that this work began earlier. Raise if other work is in the way."""
    folder = wanted.folder
    manifest = find_manifest(folder)
    if manifest is None:
        if folder.is_file() or set(folder.names()) - _LITTER:
            raise StoreError(
                f"{folder} is not a distfrag store, so it is never overwritten; choose another output"
            )
        return None
    if overwrite:
        return None
    found = parse_manifest(folder, manifest, finished=False)
    if found.notes.get("being_removed"):
        return None
    if differences := _differences(found, wanted):
        raise StoreError(
            f"{folder} holds other work: {differences}; pass --overwrite or choose another output"
        )
    return found


def _clear(folder: Folder, claim: Claim) -> None:
    """Remove a store's arrays and checkpoints. Files that someone else put there stay."""
    manifest = find_manifest(folder)
    if manifest is None:
        return
    names = set(manifest.get("arrays", {})) & set(folder.names())
    arrays = {name: StoredArray(folder, name, (0,), "uint8", ("none",), 1) for name in names}
    remains = Store(folder, manifest.get("kind", ""), {}, {}, {}, {}, arrays, False, "")
    Output(remains, claim, resumed=False).note(being_removed=True)
    for name in [*names, _CHECKPOINTS]:
        folder.remove(name)


@contextlib.contextmanager
def open_output(
    location: Location,
    kind: str,
    *,
    settings: Mapping[str, Any],
    inputs: Mapping[str, Any],
    overwrite: bool = False,
    reads: Sequence[Location] = (),
) -> Iterator[Output]:
    """Claim a store for writing.

    `settings` (the seed among them) and `inputs` (fingerprints) identify the work: a store with the
    same is resumed, and one with others is refused. `reads` are the paths that the job reads, which
    the output may not replace. A job that is refused before it has saved anything leaves nothing.
    """
    folder = folder_at(location)
    for source in map(folder_at, reads):
        if folder.holds(source):
            raise StoreError(
                f"the output {folder} would replace its own input {source}; choose another output"
            )
    wanted = Store(folder, kind, plain(settings), plain(inputs), {}, {}, {}, False, "")
    found = _find_same_work(wanted, overwrite)
    if found is not None and found.complete:
        _log.info("%s is already complete", folder)
        yield Output(found, resumed=True)
        return
    claim, output, made = Claim(folder), None, [folder, *folder.absent_parents()]
    try:
        claim.acquire()
    except (PermissionError, NotADirectoryError) as error:
        raise InputError(f"cannot write {folder}: {error.strerror or error}; choose another output") from None
    try:
        found = _find_same_work(wanted, overwrite)  # Another job may have written it meanwhile.
        if found is None:
            _clear(folder, claim)
        elif not found.complete:
            _log.info("resuming %s", folder)
        output = Output(found or wanted, claim, resumed=found is not None)
        if found is None:
            output.note()
        yield output
    except InputError:
        if output is not None and output.is_blank():
            folder.remove(ROOT)
        raise
    finally:
        claim.release(with_work=output is not None and output.complete)
        for each in made:
            each.remove_if_empty()
