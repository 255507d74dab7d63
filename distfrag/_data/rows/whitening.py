"""Whitened patches, which differ in shape and no longer in brightness (Coates, Lee and Ng 2011)."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np

from distfrag._data.arrays import sample_indices
from distfrag._data.rows.arrays import Rows
from distfrag._runtime.cache import JobCache
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import single_threaded_blas
from distfrag._runtime.memory import plan_memory

DAMPING = 0.1  # Times the mean eigenvalue, added to each before whitening.
FLOOR_SHARE = 0.02  # Of the patches' mean variance. Fainter patches are not raised to full contrast.
_SAMPLED_VALUES, _MOST_VALUES = 24 << 20, 4096


def whitening_of(rows: np.ndarray, damping: float = DAMPING) -> np.ndarray:
    """Return the symmetric matrix that whitens centred rows (n, d) of about unit variance."""
    spreads, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    return axes / np.sqrt(np.maximum(spreads, 0) + damping * max(spreads.mean(), 1e-4)) @ axes.T


def _less_their_means(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows without their own means, and their variances (n, 1)."""
    rows = rows - rows.mean(axis=1, keepdims=True, dtype=float).astype(np.result_type(rows.dtype, np.float32))
    return rows, np.einsum("ij,ij->i", rows, rows, dtype=float)[:, None] / rows.shape[1]


def _sample_size(patches: Rows) -> int:
    return min(patches.n_rows, _SAMPLED_VALUES // patches.n_values, 100_000)


def plan_whitening(patches: Rows) -> None:
    if len(patches.patch_shape) < 2:
        raise InputError(f"{patches} holds vectors, and only patches are whitened; leave out `encoder`")
    if patches.n_values > _MOST_VALUES:
        raise InputError(
            f"a patch to whiten holds at most {_MOST_VALUES:,} values, not {patches.n_values:,}; lower `size`"
        )
    held = 20 * _sample_size(patches) * patches.n_values + 48 * patches.n_values**2
    plan_memory("whitening", driver_bytes=held, task_bytes=4 * patches.block_bytes, cure="lower `size`")


def _remembered(cache: JobCache, whitening: "Whitening", block: np.ndarray, start: int) -> np.ndarray:
    if (whitened := cache.get(start)) is None:
        cache.put(start, whitened := whitening(block), whitened.nbytes)
    return np.asarray(whitened)


@dataclass(frozen=True, eq=False)
class Whitening:
    """A row loses its mean, is divided by sqrt(variance + floor), and becomes ``(row - mean) @ matrix``."""

    floor: float
    mean: np.ndarray
    matrix: np.ndarray

    @classmethod
    def learn(cls, rows: np.ndarray) -> Self:
        rows, variances = _less_their_means(rows.astype(float))
        floor = FLOOR_SHARE * float(variances.mean()) or 1.0
        rows /= np.sqrt(variances + floor)
        mean = rows.mean(axis=0)
        rows -= mean
        return cls(floor, mean.astype(np.float32), whitening_of(rows).astype(np.float32))

    @classmethod
    def of_sample(cls, patches: Rows, seed: int) -> Self:
        numbers = sample_indices(patches.n_rows, _sample_size(patches), np.random.default_rng(seed))
        with single_threaded_blas:
            return cls.learn(patches.take(numbers))

    def rows(self, patches: Rows, cache: JobCache | None = None) -> Rows:
        """Whitening a block takes longer than a step of k-means on it, so a `cache` keeps what it can."""
        work = self if cache is None else functools.partial(_remembered, cache, self)
        return patches.map(work, dtype=np.float32, numbered=cache is not None)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        rows, variances = _less_their_means(rows)
        rows *= (1 / np.sqrt(variances + self.floor)).astype(rows.dtype)
        return np.subtract(rows, self.mean, dtype=np.float32) @ self.matrix

    def shapes(self, whitened: np.ndarray) -> np.ndarray:
        """Undo the whitening, which gives patches without brightness or contrast."""
        return np.linalg.solve(self.matrix.T, whitened.T).T + self.mean
