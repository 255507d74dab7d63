"""The layout of a store of near copies, and its table."""

import functools
from collections.abc import Mapping

import numpy as np

from distfrag._answers.curation.groups import Groups
from distfrag._data.rows.origins import Origins
from distfrag._runtime.blocks import Source
from distfrag._runtime.sources import Computed
from distfrag._runtime.stores.arrays import StoredArray
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store
from distfrag._runtime.tables import Columns

KIND = "duplicates"

_CHUNK_ROWS = 1 << 16
_WITHOUT_COPY = {"group": np.int64(-1), "match": np.int64(-1), "distance": np.float64("nan")}


def declare_groups(output: Output, n_rows: int, block_rows: int) -> dict[str, StoredArray]:
    """The arrays are mostly empty, so a chunk covers several of the patches' blocks."""
    chunk_rows = block_rows * max(1, _CHUNK_ROWS // block_rows)
    return {
        name: output.declare(name, (n_rows,), blank.dtype, ("patch",), chunk_rows)
        for name, blank in _WITHOUT_COPY.items()
    }


def write_groups(arrays: Mapping[str, StoredArray], groups: Groups) -> None:
    for name, array in arrays.items():
        for index, start in enumerate(range(0, array.shape[0], array.chunk_rows)):
            chunk = np.full(min(array.chunk_rows, array.shape[0] - start), _WITHOUT_COPY[name])
            inside = slice(*np.searchsorted(groups.rows, [start, start + len(chunk)]))
            chunk[groups.rows[inside] - start] = getattr(groups, name)[inside]
            array.write_chunk(index, chunk)


def crowd_warning(n_rows: int, n_unequal: int) -> list[str]:
    """Warn if most rows are dropped for a row that they do not equal."""
    warning = (
        f"{n_unequal:,} of {n_rows:,} rows are dropped for a row that differs from them, so the distance may "
        "reach from one thing to another; look at some pairs, and lower `within` if it does"
    )
    return [warning] if 2 * n_unequal > n_rows else []


def match_columns(origins: Origins, matches: np.ndarray) -> Columns:
    return {f"match_{name}": column for name, column in origins.take(matches).items()}


def _copies_in(store: Store, origins: Origins, against: Origins, block_rows: int, index: int) -> Columns:
    n_own = store["group"].shape[0]
    block = np.arange(index * block_rows, min((index + 1) * block_rows, n_own))
    found = {name: store[name].take(block) for name in _WITHOUT_COPY}
    places = np.flatnonzero(found["group"] >= 0)
    rows, (group, match, distance) = block[places], (column[places] for column in found.values())
    columns = {
        "patch": rows,
        **origins.take(rows),
        "group": group,
        "keep": group == rows,
        "match": match,
        "distance": distance,
    }
    if "against" not in store.inputs:
        return columns
    is_leak = match >= n_own
    columns |= {"match": match - n_own * is_leak, "leak": is_leak}
    ours, theirs = match_columns(origins, match[~is_leak]), match_columns(against, match[is_leak] - n_own)
    for name in (name for name in ours if name in theirs):
        parts = [ours[name], theirs[name]]
        parts = (
            parts if parts[0].dtype == parts[1].dtype else [part.astype(str).astype(object) for part in parts]
        )
        columns[name] = np.concatenate(parts)[np.argsort(np.argsort(is_leak, kind="stable"))]
    return columns


def copy_table(store: Store, origins: Origins, against: Origins) -> Source:
    """Return a row for each patch that is dropped, or kept for one that is."""
    groups = store["group"]
    block_rows = origins.columns.get("id", groups).chunk_rows  # Ids may be long, and then those are few.
    return Computed(
        functools.partial(_copies_in, store, origins, against, block_rows), groups.shape[0], block_rows
    )
