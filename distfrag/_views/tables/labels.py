"""The table of labels: a row for each patch, with its origin and what each store says of it."""

import functools
from collections.abc import Sequence

import numpy as np

from distfrag._data.rows.origins import Origins
from distfrag._kinds import KINDS
from distfrag._runtime.blocks import Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.sources import Computed
from distfrag._runtime.tables import Columns
from distfrag._views.results import Results

_LAST = "held_out_distance"  # Scripts read the columns before it by position.


def blocks_of(span: range, block_rows: int) -> range:
    return range(span.start // block_rows, (span.stop - 1) // block_rows + 1)


def placed_rows(origins: Origins, span: range, block_rows: int, index: int) -> Columns:
    """Return the numbers and origins of the patches of `span` that lie in a block."""
    rows = np.arange(max(span.start, index * block_rows), min(span.stop, (index + 1) * block_rows))
    return {"patch": rows, **origins.take(rows)}


def _read_block(origins: Origins, parts: Sequence[Source], span: range, number: int) -> Columns:
    block_rows = parts[0].block_rows
    index = blocks_of(span, block_rows)[number]
    columns = placed_rows(origins, span, block_rows, index)
    wanted = columns["patch"] - index * block_rows
    columns |= {name: column.take(wanted) for part in parts for name, column in part.read(index).items()}
    if _LAST in columns:
        columns[_LAST] = columns.pop(_LAST)
    return columns


def label_table(results: Results, span: range | None = None) -> Source:
    """Return the rows of the patches in `span`, by default all."""
    made = (columns(store) for kind, store in results.stores.items() if (columns := KINDS[kind].columns))
    parts = [part for part in made if part is not None]
    if not parts:
        raise InputError(
            f"{results.folder} holds no labels; make some with `distfrag kmeans`, `fragment` or `apply`"
        )
    if "syntax" in results:
        results.require_one_codebook()
    span, block_rows = span or range(results.n_patches), parts[0].block_rows
    read = functools.partial(_read_block, results.origins, parts, span)
    return Computed(read, len(blocks_of(span, block_rows)) * block_rows, block_rows)
