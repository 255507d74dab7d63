"""Coding patches, one block in memory at a time, with a codebook that was learned on others."""

from collections.abc import Iterator

import numpy as np

from distfrag._methods.fragments.codebook import Codebook, Record, weak_scale
from distfrag._methods.fragments.kernels import pack, tiling
from distfrag._methods.fragments.kernels.pack import LANES
from distfrag._runtime.kernels.buffers import aligned_zeros
from distfrag._runtime.ragged import offsets_of

_FIRST_POOL = 1 << 15


def _tiles(rows: np.ndarray, codebook: Codebook, lanes: int) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield (first row, rows, tile). The tile is used again for the next rows."""
    width = min(lanes, len(rows))  # A block of large patches has only a few.
    size = codebook.n_values * width
    tile = aligned_zeros((size + lanes,), codebook.layout.contents.dtype)[:size].reshape(-1, width)
    for first in range(0, len(rows), lanes):
        some = rows[first : first + lanes]
        pack.fill_tile(some, tile)
        yield first, some, tile


def pack_rows(rows: np.ndarray, codebook: Codebook) -> Record:
    """Give each row (n, values) disjoint fragments within its own error budget, and keep the rest exactly."""
    layout, fragments, savings = codebook.by_saving
    pool = np.empty(_FIRST_POOL, pack.CANDIDATE)
    chosen = np.empty((min(LANES, len(rows)), codebook.n_pixels), np.int32)
    taken = np.empty(codebook.n_values, np.uint64)
    counts, private_counts = np.zeros(len(rows) + LANES, np.int64), np.zeros(len(rows), np.int64)
    # Pages that are never written cost nothing.
    private, n_private = np.empty(rows.size, rows.dtype), 0
    labels = [np.empty(0, np.int32)]
    settings = (*layout, codebook.channels, fragments, savings, codebook.alpha)
    for first, some, tile in _tiles(rows, codebook, LANES):
        found = counts[first : first + LANES]
        while not pack.pack_tile(tile, len(some), *settings, pool, chosen, found, taken):
            pool = np.empty(2 * len(pool), pack.CANDIDATE)
        labels.append(chosen.ravel()[: found.sum()].copy())
        n_private += pack.gather_private(
            some, taken, codebook.channels, private[n_private:], private_counts[first:]
        )
    offsets = offsets_of(counts[: len(rows)])
    return Record(
        offsets,
        _sort_runs(offsets, np.concatenate(labels), len(codebook)),
        offsets_of(private_counts),
        private[:n_private].astype(codebook.contents.dtype).reshape(-1, codebook.channels),
    )


def _sort_runs(offsets: np.ndarray, labels: np.ndarray, n_labels: int) -> np.ndarray:
    bases = np.repeat(np.arange(len(offsets) - 1) * n_labels, np.diff(offsets))
    return (np.sort(bases + labels) - bases).astype(np.int32)


def tile_rows(rows: np.ndarray, codebook: Codebook, sigma: float | None = None) -> Record:
    """Give each row the sample's label set of least squared error, or with `sigma` of least weak loss."""
    errors, least = np.empty((len(codebook), tiling.LANES)), np.empty(tiling.LANES)
    chosen = np.zeros(len(rows) + tiling.LANES, np.int64)
    for first, _, tile in _tiles(rows, codebook, tiling.LANES):
        if sigma is None:
            tiling.squared_errors(tile, *codebook.layout, errors)
        else:
            tiling.weak_errors(tile, *codebook.layout, weak_scale(sigma), errors)
        tiling.best_tilings(errors, codebook.tiling_offsets, codebook.tiling_labels, least, chosen[first:])
    return codebook.tilings(chosen[: len(rows)])
