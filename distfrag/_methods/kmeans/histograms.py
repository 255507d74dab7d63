"""Rows of counts, dense or sparse, and their Kullback divergences from centres."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from dask.task_spec import TaskRef
from scipy import sparse

from distfrag._data.rows.arrays import Rows, SourcedRows, as_rows
from distfrag._methods.kmeans.kernels import cluster_sums, divergences
from distfrag._methods.kmeans.kernels.divergences import LANES, Centers, SparseLogs
from distfrag._neighbours.kernels import tables
from distfrag._neighbours.reading import for_kernels, read_only
from distfrag._runtime.blocks import Block
from distfrag._runtime.errors import InputError
from distfrag._runtime.kernels import portable_math
from distfrag._runtime.kernels.buffers import aligned_copy, aligned_zeros
from distfrag._runtime.sources import Mapped, take

Counts: TypeAlias = np.ndarray | sparse.csr_array

PIECE_VALUES = 1 << 18  # A task holds this many logs, and as many divergences, at a time.
_SPARSE_BLOCK_ROWS = 2048
_NEGLIGIBLE = 1e-25  # In the float32 filter. Products of less could be subnormal, which is slow.


def _totals(counts: Counts) -> np.ndarray:
    with np.errstate(over="ignore"):
        if sparse.issparse(counts):
            return np.asarray(counts @ np.ones(counts.shape[1]))
        return np.asarray(counts.sum(axis=1, dtype=np.float64))


def _are_plainly_sound(allow_zeros: bool, counts: np.ndarray) -> bool:
    """A quick test, which spares most blocks the search for their first faulty row."""
    least, greatest = counts.min(), float(counts.max())
    if not (least >= 0 and greatest * counts.shape[1] < 1e300):
        return False
    return bool(least > 0 or (allow_zeros and counts.any(axis=1).all()))


def _checked(allow_zeros: bool, counts: Counts, start: int) -> Counts:
    """Return a block of histograms, as an array or in canonical CSR form, unless one is faulty."""
    if sparse.issparse(counts):
        counts = sparse.csr_array(counts, dtype=np.float64)
        if not counts.has_canonical_format:
            counts = counts.copy()
            counts.sum_duplicates()
        is_positive = np.diff(counts.indptr).all() and 0 < counts.data.min() <= counts.data.max() < 1e290
        if allow_zeros and is_positive:
            return counts
        least = counts.min(axis=1).toarray().ravel()
    elif _are_plainly_sound(allow_zeros, counts):
        return counts
    else:
        least = counts.min(axis=1)
    totals = _totals(counts)
    faults = {
        "X contains NaN or infinity, or counts whose sum overflows, first in row {}; "
        "remove or scale such values": ~np.isfinite(totals),
        "Negative values in data, first in row {}: histograms hold counts of 0 or more; "
        "use the squared or the robust loss for other data": least < 0,
        "row {} of X is all zeros, which is no histogram; remove such rows": totals == 0,
        "row {} of X has a count of 0, which makes divergences infinite; set `smoothing` above 0": (
            least == 0
        )
        & (not allow_zeros),
    }
    for message, is_faulty in faults.items():
        if is_faulty.any():
            raise InputError(message.format(start + int(is_faulty.argmax())))
    return counts


class _SparseRows(Rows):
    """A SciPy matrix, or a Dask array of them, in blocks that stay sparse."""

    def __init__(self, X: Any) -> None:
        if X.ndim != 2 or not all(X.shape) or any(map(math.isnan, X.shape)) or X.dtype.kind not in "biuf":
            raise InputError(
                f"X is sparse, of shape {X.shape} and type {X.dtype}; give real counts as (n, bins), "
                "with at least one row and one bin"
            )
        is_held = sparse.issparse(X)
        array = X.tocsr() if is_held else X.rechunk((_SPARSE_BLOCK_ROWS, -1))
        super().__init__(array, block_rows=_SPARSE_BLOCK_ROWS)
        self.in_memory = is_held

    @property
    def row_bytes(self) -> int:
        """Of a row in the fullest block. A lazy array does not tell, so take 1,000 counts a row."""
        if not self.in_memory:
            return 16 * min(self.n_values, 1000)
        edges = self._array.indptr[[*range(0, self.n_rows, self.block_rows), self.n_rows]]
        return 16 * (int(np.diff(edges).max()) // min(self.block_rows, self.n_rows) + 1)

    def read(self, index: int) -> Counts:
        matrix, start = self._array, index * self.block_rows
        if not self.in_memory:
            return matrix[start : start + self.block_rows]
        edges = matrix.indptr[start : start + self.block_rows + 1]
        entries = slice(edges[0], edges[-1])  # SciPy's own slicing looks at every entry.
        parts = matrix.data[entries], matrix.indices[entries], edges - edges[0]
        return sparse.csr_array(parts, (len(edges) - 1, self.n_values))

    def dask_graph(self) -> tuple[dict[Any, Any], list[TaskRef]] | None:
        if self.in_memory:
            return None
        keys = [TaskRef((self._array.name, index, 0)) for index in range(self.n_blocks)]
        return dict(self._array.__dask_graph__()), keys


class Histograms(SourcedRows):
    """The user's X as blocks of counts, each checked as it is read."""

    def __init__(self, X: Any, *, allow_zeros: bool) -> None:
        self.is_sparse = sparse.issparse(X) or sparse.issparse(getattr(X, "_meta", None))
        self._rows = rows = _SparseRows(X) if self.is_sparse else as_rows(X)
        checked = Mapped(rows, functools.partial(_checked, allow_zeros), numbered=True)
        super().__init__(checked, rows.patch_shape, rows.dtype)
        self.known_as(rows.fingerprints, rows.origins)
        self.row_bytes: int = getattr(rows, "row_bytes", rows.n_values * rows.dtype.itemsize)
        self._known_sound: set[int] = set()

    @property
    def block_bytes(self) -> int:
        return min(self.block_rows, self.n_rows) * self.row_bytes

    def read(self, index: int) -> Counts:
        if index in self._known_sound:
            return self._rows.read(index)
        counts = super().read(index)
        if self.in_memory and not self.is_sparse:
            self._known_sound.add(index)
        return counts

    def take(self, indices: Any) -> Any:
        return take(
            self,
            indices,
            functools.partial(sparse.vstack, format="csr") if self.is_sparse else np.concatenate,
        )


class Logs(NamedTuple):
    """The logs of smoothed histograms, as `floor` + `values`. Sparse counts give sparse values."""

    values: Counts
    floor: float

    @classmethod
    def of(cls, counts: Counts, smoothing: float) -> "Logs":
        if isinstance(counts, np.ndarray):
            values = np.empty(counts.shape)
            is_native = counts.dtype.kind in "iu"  # Wide integers are common here, and need no copy.
            readable = read_only(counts) if is_native else for_kernels(counts)
            portable_math.smoothed_logs(readable, smoothing, values)
            return cls(values, 0.0)
        shares, least = (
            counts.data / np.repeat(_totals(counts), np.diff(counts.indptr)),
            smoothing / counts.shape[1],
        )
        floor = float(portable_math.log(least)) if smoothing else 0.0
        values = portable_math.log(shares * (1 - smoothing) + least) - floor
        return cls(sparse.csr_array((values, counts.indices, counts.indptr), counts.shape), floor)

    def probabilities(self) -> np.ndarray:
        """Return the smoothed histograms, dense. It is for the few that become centres."""
        values = self.values if isinstance(self.values, np.ndarray) else self.values.toarray()
        return portable_math.exp(values + self.floor)

    def add_to(self, sums: np.ndarray, totals: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        """Add weighted rows to their clusters. The floor is left out, as it cancels on normalising."""
        if not sparse.issparse(self.values):
            cluster_sums.add_rows(for_kernels(self.values), labels, weights, sums, totals)
            return
        divergences.add_sparse_rows(self.entries(), labels, weights, sums, totals)

    def entries(self) -> SparseLogs:
        matrix: sparse.csr_array = self.values
        return SparseLogs(
            matrix.data, *(np.asarray(each, np.int64) for each in (matrix.indices, matrix.indptr))
        )


class Divergences:
    """KL(centre, row) = sum of q log q - <q, log p>: one matrix product, sparse if the rows are."""

    def __init__(self, centers: np.ndarray, smoothing: float) -> None:
        self._centers = read_only(np.asarray(centers, np.float64))
        self.negentropy = np.empty(len(centers))
        divergences.fill_offsets(self._centers, self.negentropy, np.empty((1, self.shape[1])))
        self._smoothing = smoothing

    @property
    def shape(self) -> tuple[int, ...]:
        return self._centers.shape

    @functools.cached_property
    def _columns(self) -> np.ndarray:
        columns = aligned_zeros((self.shape[1], len(self._padded(0))))
        columns[:, : len(self._centers)] = self._centers.T
        return columns

    @functools.cached_property
    def _for_kernels(self) -> Centers:
        rough = tables.in_lanes(self._centers, LANES, np.float32)
        rough[rough < _NEGLIGIBLE] = 0
        exact = aligned_copy(self._centers), self.negentropy.copy()
        return Centers(*exact, rough, self._padded(np.inf).astype(np.float32))

    def _padded(self, filler: float) -> np.ndarray:
        return np.append(self.negentropy, np.full(-len(self._centers) % LANES, filler))

    def padded_table(self, logs: Logs) -> np.ndarray:
        """Return the divergences (n, k), perhaps with spare columns after them."""
        if sparse.issparse(logs.values):
            offsets = self._padded(0) - logs.floor
            table = np.empty((logs.values.shape[0], len(offsets)))
            divergences.fill_sparse_table(logs.entries(), self._columns, offsets, table)
        else:
            table = np.empty((len(logs.values), len(self._centers)))
            divergences.fill_table(logs.values, self._for_kernels, table)
        return table

    def to(self, logs: Logs) -> np.ndarray:
        return self.padded_table(logs)[:, : len(self._centers)]

    def nearest(self, logs: Logs) -> tuple[np.ndarray, np.ndarray]:
        if sparse.issparse(logs.values):
            found = tables.two_nearest(self.padded_table(logs), len(self._centers))
            return found.labels, found.losses
        labels, losses = np.empty(len(logs.values), np.int32), np.empty(len(logs.values))
        divergences.find_nearest(logs.values, self._for_kernels, labels, losses)
        return labels, losses

    def pieces(self, counts: Counts) -> Iterator[tuple[slice, Logs]]:
        k, d = self.shape
        step = max(1, PIECE_VALUES // (k if sparse.issparse(counts) else max(k, d)))
        for start in range(0, counts.shape[0], step):
            rows = slice(start, start + step)
            yield rows, Logs.of(counts if step >= counts.shape[0] else counts[rows], self._smoothing)

    def table(self, counts: Counts) -> np.ndarray:
        return np.concatenate([self.to(logs) for _, logs in self.pieces(counts)])

    def runner_up(self, counts: Counts, labels: np.ndarray) -> np.ndarray:
        others = np.arange(len(self._centers))
        parts = (
            np.where(others == labels[rows, None], np.inf, self.to(logs))
            for rows, logs in self.pieces(counts)
        )
        return np.concatenate([part.min(axis=1) for part in parts])

    def label(self, counts: Counts) -> tuple[np.ndarray, np.ndarray]:
        labels, losses = zip(*(self.nearest(logs) for _, logs in self.pieces(counts)), strict=True)
        return np.concatenate(labels), np.concatenate(losses)

    def assign(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        return self.label(block.data)
