"""The schema of a patch store, and of the origins that result stores carry over from it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from distfrag._runtime.errors import InputError
from distfrag._runtime.stores.arrays import StoredArray, rows_per_block
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store

ORIGINS = ("source", "page", "top", "left")  # Each is int32 per patch; `source` indexes `files`.
PER_ROW = (*ORIGINS, "id")  # All that may say where a row came from.
MEMBER_SEPARATOR = "::"  # Between the path of an archive and that of a file in it.
PATCH_DIMS = ("patch", "y", "x", "channel")


def patch_dims(patch_shape: Sequence[int]) -> tuple[str, ...]:
    """Name the axes of one patch: (y, x), (y, x, channel), or (value,) for a flat row."""
    return ("value",) if len(patch_shape) == 1 else PATCH_DIMS[1 : 1 + len(patch_shape)]


def declare_patches(output: Output, n_patches: int, patch_shape: Sequence[int], dtype: Any) -> StoredArray:
    dims = ("patch", *patch_dims(patch_shape))
    return output.declare(
        "patches", (n_patches, *patch_shape), dtype, dims, rows_per_block(tuple(patch_shape), dtype)
    )


def declare_origins(output: Output, n_patches: int, block_rows: int) -> dict[str, StoredArray]:
    """Declare the origins in the patches' own blocks. The caller puts `files`, along "file"."""
    return {name: output.declare(name, (n_patches,), "int32", ("patch",), block_rows) for name in ORIGINS}


def require_same_words(store: Store, settings: Mapping[str, Any], other: Store) -> None:
    """Refuse features that count other words than those of `store`, whose rows had these `settings`."""
    if len({settings.get("words"), other.settings.get("words")} - {None}) > 1:
        raise InputError(
            f"the features of {store} and {other} count different words, so they cannot be compared; "
            "make them with the same `words`"
        )


def require_same_tone(model: Store, patches: Store) -> None:
    """Refuse logarithms for a model of plain values, and the reverse. A model of an array knows neither."""
    fitted, given = model.notes.get("ingest", {}).get("log"), patches.settings.get("log")
    if {fitted, given} == {True, False}:
        word = "with" if fitted else "without"
        raise InputError(
            f"{model} was fitted on patches cut {word} `log=True`, unlike {patches}; ingest {word} it"
        )


def carry_origins(source: Store, output: Output) -> list[tuple[StoredArray, StoredArray]]:
    """Copy what `source` says of its files, and declare its origins in `output`.

    Return (from, to) pairs, for the caller's pass to hand to `copy_origins` in each block.
    """
    for name, array in source.arrays.items():
        if array.dims[0] in ("file", "image", "list"):
            output.put(name, array.read(), array.dims)
    origins = [source[name] for name in PER_ROW if name in source]
    return [(a, output.declare(a.name, a.shape, a.dtype, a.dims, a.chunk_rows)) for a in origins]


def source_files(store: Store) -> Iterator[str]:
    """Yield the user's files that a store was made from: images, their archives, and lists of them."""
    for array in ("files", "lists"):
        for name in store[array].read() if array in store else ():
            yield name.partition(MEMBER_SEPARATOR)[0]
    yield from (each["file"] for each in store.summary.get("skipped", ()))


def origin_columns(store: Store, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return where some rows came from, as columns of a table."""
    columns = {name: store[name].take(rows) for name in PER_ROW if name in store}
    return {"file": store["files"].take(columns.pop("source")), **columns} if "source" in columns else columns


class ZeroVectorError(InputError):
    """Row `row` of the rows called `name` has no direction."""

    def __init__(self, row: int, name: str) -> None:
        super().__init__(
            f"row {row} of {name} is a zero vector, which has no direction; "
            "remove it, or use `metric='euclidean'`"
        )
        self.row, self.name = row, name

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.row, self.name)


@contextlib.contextmanager
def naming_zero_vectors(store: Store, output: Output) -> Iterator[None]:
    """Say where a zero vector came from. The output can never be finished, so it is given up."""
    try:
        yield
    except ZeroVectorError as error:
        output.abandon()
        if error.name != str(store) or not (origin := origin_columns(store, np.array([error.row]))):
            raise
        facts = ", ".join(f"{name} {column[0]}" for name, column in origin.items())
        raise ZeroVectorError(error.row, f"{store} ({facts})") from None


def copy_origins(pairs: Sequence[tuple[StoredArray, StoredArray]], block_index: int) -> None:
    for old, new in pairs:
        if not new.has_chunk(block_index):
            new.write_chunk(block_index, old.read_chunk(block_index))
