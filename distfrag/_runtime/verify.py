"""Checking every file of a store."""

import functools
import json
from typing import NamedTuple

from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import StoreError
from distfrag._runtime.passes import run_pass
from distfrag._runtime.stores.arrays import ROOT, StoredArray, read_checksums
from distfrag._runtime.stores.store import Store

_MOST_NAMED = 10


class Faults(NamedTuple):
    total: int
    first_few: list[str]


def _add_faults(a: Faults, b: Faults) -> Faults:
    return Faults(a.total + b.total, (a.first_few + b.first_few)[:_MOST_NAMED])


def _check_chunks(arrays: list[StoredArray], block: Block) -> Faults:
    faults = []
    for array in arrays:
        try:
            if block.index < array.n_chunks:
                array.read_chunk(block.index)
        except StoreError as error:
            faults.append(str(error).rpartition("; ")[0])
    return Faults(len(faults), faults)


def _check_metadata(store: Store) -> Faults:
    """Compare each array's metadata, which only other Zarr readers use, with the root's copy."""
    root = json.loads(store.folder.read(ROOT) or b"{}")
    copies, faults = (root.get("consolidated_metadata") or {}).get("metadata", {}), []
    for name, array in store.arrays.items():
        try:
            metadata = json.loads(store.folder.read(f"{name}/{ROOT}") or b"")
            intact = metadata == copies.get(name, metadata) and metadata["shape"] == list(array.shape)
        except (ValueError, KeyError, TypeError):
            intact = False
        if not intact:
            faults.append(f"{store.folder.path(f'{name}/{ROOT}')} is missing or damaged")
        try:
            if array.digest:  # Read afresh, as this process may have seen them intact.
                read_checksums(store.folder, name, array.digest)
        except StoreError as error:
            faults.append(str(error).rpartition("; ")[0])
    return Faults(len(faults), faults)


def verify_store(store: Store) -> int:
    """Return the number of chunks, if all are intact."""
    arrays = list(store.arrays.values())
    longest = Source(max([1, *(array.n_chunks for array in arrays)]), 1)
    in_chunks = run_pass(
        longest, functools.partial(_check_chunks, arrays), _add_faults, title="verifying", minor=True
    )
    count, faults = _add_faults(_check_metadata(store), in_chunks)
    if count:
        more = f", and {count - len(faults)} more files" if count > len(faults) else ""
        raise StoreError(
            f"{', '.join(dict.fromkeys(faults))}{more}; "
            "restore the files, or make the store again with `overwrite=True`"
        )
    return sum(array.n_chunks for array in arrays)
