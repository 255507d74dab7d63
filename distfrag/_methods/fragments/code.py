"""The code of a collection of patches: in memory, in a store, or still to be computed."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, DTypeLike

from distfrag._data.rows.arrays import Rows
from distfrag._methods.fragments.codebook import Codebook, Record, join_records
from distfrag._methods.fragments.coder import Coder, Totals, add_totals
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.passes import run_pass
from distfrag._runtime.sources import Held, Mapped, as_dask, take
from distfrag._runtime.stores.arrays import rows_per_block
from distfrag._runtime.stores.store import Store, digest


def whole_if_can(length: float) -> int | float:
    return int(length) if float(length).is_integer() else float(length)


class FragmentCode:
    """Patches written as sets of fragments, with the pixels that no fragment covers kept exactly.

    A code comes from `Fragmenter.encode`, or is a fitted model's `code_`. That of a NumPy array is held in
    memory and gives NumPy arrays. Any other is lazy and gives Dask arrays.

    Attributes
    ----------
    length : int
        The symbols that these patches add to the codebook's own. A float if the support weight is not whole.
    n_fragments : int
    patch_shape : tuple of int
    """

    def __init__(
        self,
        codebook: Codebook,
        records: Source,
        *,
        length: float | None = None,
        origins: Store | None = None,
    ) -> None:
        self.codebook, self.records, self._length = codebook, records, length
        self.origins = origins  # The store of this code or else of its patches, which says where they lay.

    def __len__(self) -> int:
        return self.records.n_rows

    def __repr__(self) -> str:
        patches = f"{len(self):,} patches of shape {self.patch_shape}"
        return f"<FragmentCode of {patches}, {self.n_fragments:,} fragments>"

    @property
    def n_fragments(self) -> int:
        return len(self.codebook)

    @property
    def patch_shape(self) -> tuple[int, ...]:
        return self.codebook.patch_shape

    @property
    def is_stored(self) -> bool:
        return self.origins is not None and self.origins.kind == "fragments"

    @property
    def codebook_id(self) -> str:
        """Equal for codes whose labels mean the same fragments."""
        return digest(self.codebook.offsets, self.codebook.pixels, self.codebook.contents)

    @property
    def length(self) -> int | float:
        if self._length is None:
            work = functools.partial(_length, self.codebook.support_weight)
            self._length = run_pass(self.records, work, operator.add, title="code length", minor=True)
        return whole_if_can(self._length)

    def decode(self) -> Any:
        """Return the patches that the code describes, in the shape and type of the originals."""
        return self._map(self.codebook.decode, self.patch_shape, self.codebook.contents.dtype)

    def fragment_maps(self) -> Any:
        """Return the fragment that covers each pixel, or -1 where it is private, as int32 (n, y, x)."""
        shape = self.patch_shape[:2] if len(self.patch_shape) > 1 else (self.codebook.n_pixels,)
        return self._map(self.codebook.fragment_maps, shape, np.int32)

    def label_matrix(self) -> Any:
        """Return a sparse (n, n_fragments) matrix with a 1 where a patch uses a fragment."""
        blocks = Mapped(self.records, functools.partial(_as_matrix, self.n_fragments))
        if not self.records.in_memory:
            return as_dask(blocks, (self.n_fragments,), scipy.sparse.csr_matrix((0, 0)))
        parts = [blocks.read(index) for index in range(blocks.n_blocks)]
        return scipy.sparse.vstack(parts or [scipy.sparse.csr_matrix((0, self.n_fragments))], format="csr")

    def take(self, indices: ArrayLike) -> "FragmentCode":
        """Return the code of the patches with these numbers, in memory."""
        rows = np.atleast_1d(indices)
        if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
            raise InputError("indices must be a list of patch numbers; for a mask, use numpy.flatnonzero")
        if rows.size and not -len(self) <= rows.min() <= rows.max() < len(self):
            raise InputError(f"the code has {len(self):,} patches; give numbers from 0 to {len(self) - 1}")
        places = np.arange(len(rows))
        joined = self.codebook.tilings(places[:0])
        if rows.size:
            joined = take(self.records, rows.astype(np.int64) % len(self), join_records, Record.take)
        step = rows_per_block(self.patch_shape, self.codebook.contents.dtype)
        records = [joined.take(places[first : first + step]) for first in range(0, len(places), step)]
        length = sum(record.length(self.codebook.support_weight) for record in records)
        return FragmentCode(self.codebook, Held(records, len(places), step), length=length)

    def label_sets(self) -> Source:
        """Return a source whose blocks are (offsets int64, labels int32), sorted within each set."""
        return Mapped(self.records, _labels)

    def _map(self, function: Callable[[Record], np.ndarray], shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        blocks = Mapped(self.records, function)
        if not self.records.in_memory:
            return as_dask(blocks, shape, dtype)
        whole = np.empty((len(self), *shape), dtype)
        for index in range(blocks.n_blocks):
            whole[index * blocks.block_rows : (index + 1) * blocks.block_rows] = blocks.read(index)
        return whole


def _labels(record: Record) -> tuple[np.ndarray, np.ndarray]:
    return record.offsets, record.labels


def _as_matrix(n_fragments: int, record: Record) -> Any:
    parts = np.ones(len(record.labels)), record.labels.copy(), record.offsets.copy()
    return scipy.sparse.csr_matrix(parts, shape=(record.n_patches, n_fragments))


def _length(support_weight: float, block: Block) -> float:
    return float(block.data.length(support_weight))


def lazy_code(coder: Coder, rows: Rows, length: float | None = None) -> FragmentCode:
    return FragmentCode(
        coder.codebook,
        Mapped(rows, coder.code, numbered=True),
        length=length,
        origins=next(iter(rows.stores), None),
    )


def _listed_code(coder: Coder, block: Block) -> tuple[list[Record], Totals]:
    record, totals = coder.code_and_totals(block)
    return [record], totals


def _join_listed(
    a: tuple[list[Record], Totals], b: tuple[list[Record], Totals]
) -> tuple[list[Record], Totals]:
    return a[0] + b[0], add_totals(a[1], b[1])


def held_code(coder: Coder, rows: Rows) -> tuple[FragmentCode, Totals]:
    """Code the rows now, and bring their code into memory."""
    work = functools.partial(_listed_code, coder)
    records, totals = run_pass(rows, work, _join_listed, title="assigning patches", plan=coder.plan(rows))
    held = Held(records, rows.n_rows, rows.block_rows)
    return FragmentCode(coder.codebook, held, length=totals.length), totals
