"""Where rows came from: their files, their places in them, and how those were read."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from distfrag._data.images.store import Sources, file_tables, reading_of
from distfrag._runtime.stores.arrays import ChunkedArray, ComputedArray, StoredArray
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store, digest

PLACE = ("source", "page", "top", "left")  # Each is int32 for a row; `source` indexes `files`.
COLUMNS = (*PLACE, "id")

CopyBlock: TypeAlias = Callable[[int], None]


@dataclass(frozen=True)
class Origins:
    """What is known of some rows beside their values. Of an array in memory, nothing is.

    `columns` are those of `COLUMNS` that the rows have, in the rows' own blocks. `tables` describe the files
    and the images in them. `reading` holds the settings by which files became these rows, and `stores` are
    those that all this is read from.
    """

    stores: tuple[Store, ...] = ()
    tables: Mapping[str, ChunkedArray] = field(default_factory=dict)
    columns: Mapping[str, ChunkedArray] = field(default_factory=dict)
    reading: Mapping[str, Any] = field(default_factory=dict)
    too_small: int = 0  # Images that give no row when they are cut on reading.

    @classmethod
    def of(cls, store: Store | None) -> "Origins":
        """Return those of a store of rows or images, or those that a result carried over from one."""
        if store is None:
            return cls()
        columns: dict[str, ChunkedArray] = {name: store[name] for name in COLUMNS if name in store}
        reading = reading_of(store)
        if store.kind == "features":
            columns = columns or _image_columns(store)
            reading["words"] = store.notes.get("encoder") or digest(store["word_pictures"].read())
        return cls((store,), file_tables(store), columns, reading)

    @property
    def has_images(self) -> bool:
        """Whether the rows were made from images, whose sizes are known."""
        return "image_source" in self.tables

    @property
    def are_placed(self) -> bool:
        """Whether each row stands for a window of one of those images, and not for a whole one."""
        return self.has_images and "top" in self.columns

    @property
    def images(self) -> Sources:
        return Sources(self.tables)

    def take(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return where some rows came from, as columns of a table."""
        columns = {name: array.take(rows) for name, array in self.columns.items()}
        return {"file": self.tables["files"].take(columns.pop("source")), **columns} if columns else {}

    def carry(self, output: Output) -> CopyBlock:
        """Put the tables into a result, and return what its pass must call with each block's index."""
        for name, table in self.tables.items():
            output.put(name, table.read(), table.dims)
        pairs = [
            (column, output.declare(name, column.shape, column.dtype, column.dims, column.chunk_rows))
            for name, column in self.columns.items()
        ]
        return functools.partial(_copy_block, pairs)


def _copy_block(pairs: Sequence[tuple[ChunkedArray, StoredArray]], index: int) -> None:
    for old, new in pairs:
        if not new.has_chunk(index):
            new.write_chunk(index, old.read_chunk(index))


def computed_columns(
    names: Sequence[str], locate: Callable[[int], Sequence[np.ndarray]], n_rows: int, block_rows: int
) -> dict[str, ChunkedArray]:
    """Return origins that no store holds. ``locate(block)`` gives a block's, in the order of `names`."""
    return {
        name: ComputedArray(
            (n_rows,), "int32", ("patch",), block_rows, functools.partial(_one, locate, number)
        )
        for number, name in enumerate(names)
    }


def _one(locate: Callable[[int], Sequence[np.ndarray]], number: int, index: int) -> np.ndarray:
    return locate(index)[number].astype(np.int32)


def _locate_images(images: Sources, block_rows: int, index: int) -> Sequence[np.ndarray]:
    return images.origins(np.arange(index * block_rows, min(len(images), (index + 1) * block_rows)))


def _image_columns(features: Store) -> dict[str, ChunkedArray]:
    """Features that store no origins have a row for each image, in order."""
    images, block_rows = Sources(features), features["features"].chunk_rows
    locate = functools.partial(_locate_images, images, block_rows)
    return computed_columns(PLACE[:2], locate, len(images), block_rows)
