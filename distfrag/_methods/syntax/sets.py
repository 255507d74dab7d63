"""The user's sets, whatever holds them, as blocks of symbols."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from dask.task_spec import Task, TaskRef

from distfrag._methods.fragments.code import FragmentCode
from distfrag._methods.fragments.store import open_code
from distfrag._runtime.blocks import Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.ragged import offsets_of, pick_runs
from distfrag._runtime.sources import take
from distfrag._runtime.stores.store import Store

_BLOCK_ROWS = 4096
_SYMBOL_LIMIT = 1 << 62  # Leaves room for the columns of created symbols.
_FORMS = "pass a fragment code or store, a sparse matrix, or a list of sets of whole numbers"


class Sets(NamedTuple):
    """Set i is ``symbols[offsets[i]:offsets[i + 1]]``."""

    offsets: np.ndarray
    symbols: np.ndarray

    @property
    def n_sets(self) -> int:
        return len(self.offsets) - 1

    def take(self, rows: np.ndarray) -> "Sets":
        offsets, at = pick_runs(self.offsets, rows)
        return Sets(offsets, self.symbols[at])

    def owners(self) -> np.ndarray:
        """Return the set that each of `symbols` is in."""
        return np.repeat(np.arange(self.n_sets), np.diff(self.offsets))

    def to_python(self) -> list[set[int]]:
        symbols = self.symbols.tolist()
        return [set(symbols[first:last]) for first, last in itertools.pairwise(self.offsets.tolist())]


def join_sets(parts: Sequence[Sets]) -> Sets:
    sizes = np.concatenate([np.diff(part.offsets) for part in parts])
    return Sets(offsets_of(sizes), np.concatenate([part.symbols for part in parts]))


def sets_of_lists(lists: Sequence[Sequence[int]]) -> Sets:
    symbols = np.fromiter(itertools.chain.from_iterable(lists), np.int64)
    return Sets(offsets_of([len(each) for each in lists]), symbols)


class _SetsInMemory(Source):
    in_memory = True

    def __init__(self, sets: Sets) -> None:
        super().__init__(sets.n_sets, _BLOCK_ROWS)
        self._sets = sets

    def read(self, index: int) -> Sets:
        offsets = self._sets.offsets[index * self.block_rows : (index + 1) * self.block_rows + 1]
        return Sets(offsets - offsets[0], self._sets.symbols[offsets[0] : offsets[-1]])


@dataclass(frozen=True)
class Collection:
    """Sets of symbols below `n_symbols`, in blocks of (offsets, symbols).

    If they are a fragment code, `codebook` identifies its fragments, and `origins` is the store, if any,
    that says where its patches were cut.
    """

    blocks: Source
    n_symbols: int
    codebook: str | None = None
    origins: Store | None = None

    def __len__(self) -> int:
        return self.blocks.n_rows

    def take(self, rows: np.ndarray) -> Sets:
        """Bring the sets of these sorted numbers to the driver."""
        return take(self.blocks, rows, join_sets, _pick)


def _pick(data: tuple[np.ndarray, np.ndarray], rows: np.ndarray) -> Sets:
    return Sets(*data).take(rows)


def _sparse_sets(matrix: Any) -> Sets:
    if matrix.ndim != 2:
        raise InputError(f"the sparse matrix has shape {matrix.shape}; give it one row for each set")
    matrix = scipy.sparse.csr_array(matrix, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if len(others := matrix.data[matrix.data != 1]):
        raise InputError(
            f"the sparse matrix holds {others[0]}, but a set has a symbol (1) or not (0); pass `matrix != 0`"
        )
    return Sets(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64))


class _SetsInDask(Source):
    """A Dask array of sparse matrices, as `Fragmenter.transform` makes of lazy patches."""

    def __init__(self, array: Any) -> None:
        rows, columns = array.chunks
        if len(columns) > 1 or np.isnan(rows).any() or len(set(rows[:-1])) > 1 or rows[-1] > rows[0]:
            raise InputError("the Dask array has uneven chunks; rechunk it into equal runs of whole rows")
        super().__init__(array.shape[0], max(1, rows[0]))
        self._array = array

    def dask_graph(self) -> tuple[dict[Any, Any], list[TaskRef]]:
        graph, name = dict(self._array.__dask_graph__()), self._array.name
        keys = [(f"sets-{name}", index) for index in range(self.n_blocks)]
        graph.update({key: Task(key, _sparse_sets, TaskRef((name, key[1], 0))) for key in keys})
        return graph, list(map(TaskRef, keys))


def _sorted_symbols(number: int, members: Any) -> list[int]:
    if isinstance(members, str | bytes | Mapping) or not isinstance(members, Iterable):
        raise InputError(f"item {number} is of type {type(members).__name__}, not a set; {_FORMS}")
    symbols = members.tolist() if isinstance(members, np.ndarray) else list(members)
    for symbol in symbols:
        whole = type(symbol) is int or (isinstance(symbol, Integral) and not isinstance(symbol, bool))
        if not (whole and 0 <= symbol < _SYMBOL_LIMIT):
            raise InputError(
                f"set {number} holds {symbol!r}; use whole numbers from 0 to 2**62 - 1 as symbols"
            )
    if len(set(symbols)) < len(symbols):
        raise InputError(f"set {number} holds a symbol twice; remove the repeats, as set() does")
    return sorted(symbols)


def _listed_sets(sets: Any) -> Collection:
    if len(getattr(sets, "shape", ())) > 1:
        raise InputError(f"a dense array of shape {sets.shape} does not say what its sets are; {_FORMS}")
    if isinstance(sets, Mapping) or not isinstance(sets, Iterable):
        raise InputError(f"an object of type {type(sets).__name__} holds no sets; {_FORMS}")
    joined = sets_of_lists([_sorted_symbols(number, members) for number, members in enumerate(sets)])
    return Collection(_SetsInMemory(joined), int(joined.symbols.max(initial=-1)) + 1)


def as_collection(sets: Any) -> Collection:
    """Accept a fragment code, a fragments store's path or URL, a sparse matrix or a list of sets."""
    if isinstance(sets, Collection):
        return sets
    if isinstance(sets, str | os.PathLike):
        sets = open_code(sets)
    if isinstance(sets, FragmentCode):
        found = Collection(sets.label_sets(), sets.n_fragments, sets.codebook_id, sets.origins)
    elif scipy.sparse.issparse(sets):
        found = Collection(_SetsInMemory(_sparse_sets(sets)), sets.shape[1])
    elif scipy.sparse.issparse(getattr(sets, "_meta", None)):
        found = Collection(_SetsInDask(sets), sets.shape[1])
    else:
        found = _listed_sets(sets)
    if not len(found):
        raise InputError("there are no sets; pass at least one")
    return found
