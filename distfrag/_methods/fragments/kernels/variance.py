"""Sums for the variance of each column."""

import numpy as np

from distfrag._runtime.kernels.jit import lean_kernel


@lean_kernel
def add_deviations(rows: np.ndarray, centre: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> None:
    """Add the deviations of rows (n, d) from `centre` (d,), and their squares, into float64 arrays (d,)."""
    for row in rows:
        for column in range(len(centre)):
            deviation = np.float64(row[column]) - centre[column]
            sums[column] += deviation
            squares[column] += deviation * deviation
