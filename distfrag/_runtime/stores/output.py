"""Writing a store: its arrays, notes and checkpoints, and the mark that it is complete."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from distfrag._runtime.options import Summary
from distfrag._runtime.stores.arrays import (
    RECORD,
    ROOT,
    TEXT,
    StoredArray,
    pack_record,
    rows_per_block,
    seal,
)
from distfrag._runtime.stores.claim import Claim
from distfrag._runtime.stores.folder import WORK
from distfrag._runtime.stores.store import CHECKPOINTS, FORMAT_VERSION, Store, digest, plain

ABANDONED = "being_removed"  # The note of a store that holds nothing worth keeping.

# From arrays to the checksums of all the chunks of each.
ChecksumReader: TypeAlias = Callable[[Sequence[StoredArray]], list[bytes]]


def read_own_checksums(arrays: Sequence[StoredArray]) -> list[bytes]:
    return [b"".join(map(array.own_checksum, range(array.n_chunks))) for array in arrays]


class Output(Store):
    """A store that this job may write. If `complete` is already true there is nothing to do."""

    def __init__(self, store: Store, claim: Claim | None = None, *, resumed: bool) -> None:
        super().__init__(**vars(store))
        self.resumed = resumed
        self._claim = claim
        if not self.complete:
            self.format_version = FORMAT_VERSION
        self._opened = time.perf_counter()

    def _check_claim(self) -> None:
        if self._claim is None:
            raise RuntimeError(f"{self} is finished and cannot be written")
        self._claim.check()

    def _write_root(self, **extra: object) -> None:
        self._check_claim()
        root = {"zarr_format": 3, "node_type": "group", "attributes": {"distfrag": self.manifest()}, **extra}
        # It is rewritten for each array, and json is several times as quick without indents.
        self.folder.write(ROOT, json.dumps(root, indent=1 if self.complete else None).encode())

    def is_blank(self) -> bool:
        """Say whether the store holds no chunk and no checkpoint."""
        self._check_claim()
        return not (set(self.folder.names()) - {ROOT, WORK} or (self.folder / CHECKPOINTS).names())

    def note(self, **decisions: object) -> None:
        """Record decisions that a resumed job must keep, such as the size of an automatic sample."""
        self.notes.update(plain(decisions))
        self._write_root()

    def abandon(self) -> None:
        """Say that what was written can never be resumed, so that any later job may remove it."""
        self.note(**{ABANDONED: True})

    def declare(
        self,
        name: str,
        shape: Sequence[int],
        dtype: DTypeLike,
        dims: Sequence[str],
        chunk_rows: int | None = None,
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

    def put(self, name: str, values: ArrayLike, dims: Sequence[str]) -> None:
        """Write a whole array of numbers or strings from the driver."""
        values = np.asarray(values)
        array = self.declare(name, values.shape, TEXT if values.dtype.kind in "OUT" else values.dtype, dims)
        for index in range(array.n_chunks):
            array.write_chunk(index, values[index * array.chunk_rows : (index + 1) * array.chunk_rows])

    def save_checkpoint(self, name: str, **arrays: ArrayLike) -> None:
        """Keep state for a resume. It replaces the last one of that name and goes when the store is done."""
        self._check_claim()
        self.folder.write(f"{CHECKPOINTS}/{name}", seal(pack_record(arrays)))

    def finish(
        self, summary: Mapping[str, object], read_checksums: ChecksumReader = read_own_checksums
    ) -> Summary:
        """Mark the store complete and return its summary, with this job's `seconds` added.

        Array metadata is written only now, so other Zarr readers never see a half-filled array.
        """
        self._check_claim()
        arrays = list(self.arrays.values())
        for array, checksums in zip(arrays, read_checksums(arrays), strict=True):
            self.arrays[array.name] = array.with_checksums(checksums)
        self.folder.sweep()
        members = {name: array.zarr_metadata() for name, array in self.arrays.items()}
        for name, metadata in members.items():
            self.folder.write(f"{name}/{ROOT}", json.dumps(metadata, indent=1).encode())
        self.summary = plain({**summary, "seconds": round(time.perf_counter() - self._opened, 3)})
        written = {name: array.describe() for name, array in self.arrays.items()}
        self.fingerprint = digest(self.kind, self.settings, self.inputs, self.notes, written)
        self.complete = True
        try:
            self._write_root(
                consolidated_metadata={"kind": "inline", "must_understand": False, "metadata": members}
            )
        except BaseException:
            self.complete = False
            raise
        return self.summary
