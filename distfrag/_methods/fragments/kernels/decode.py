"""Kernels that follow label sets, given as CSR `offsets` and `labels`, through a codebook.

The codebook is laid out as in `pack`: `starts`, `positions` and `contents`.
"""

import numpy as np

from distfrag._runtime.kernels.jit import lean_kernel


@lean_kernel
def paste(
    offsets: np.ndarray,
    labels: np.ndarray,
    starts: np.ndarray,
    positions: np.ndarray,
    contents: np.ndarray,
    private: np.ndarray,
    covered: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Fill rows (n, values) with their fragments' contents, and the gaps with `private` values in order.

    Without private values the gaps are left as they are. `covered` (values,) is scratch.
    """
    used, last = 0, len(private) - 1
    for row in range(len(rows)):
        covered[:] = False
        for label in labels[offsets[row] : offsets[row + 1]]:
            for entry in range(np.uint64(starts[label]), np.uint64(starts[label + 1])):
                rows[row, positions[entry]] = contents[entry]
                covered[positions[entry]] = True
        if last >= 0:
            for position in range(np.uint64(rows.shape[1])):
                own, shared = private[np.uint64(min(used, last))], rows[row, position]
                rows[row, position] = shared if covered[position] else own
                used += not covered[position]


@lean_kernel
def total_error(
    rows: np.ndarray,
    offsets: np.ndarray,
    labels: np.ndarray,
    starts: np.ndarray,
    positions: np.ndarray,
    contents: np.ndarray,
    scale: float,
) -> float:
    """Return the sum of each value's squared error r, or if scale > 0 of (1 - exp(-scale r)) / scale."""
    total = 0.0
    for row in range(len(rows)):
        own = 0.0
        for label in labels[offsets[row] : offsets[row + 1]]:
            for entry in range(np.uint64(starts[label]), np.uint64(starts[label + 1])):
                error = (np.float64(rows[row, positions[entry]]) - np.float64(contents[entry])) ** 2
                own += -np.expm1(-scale * error) / scale if scale > 0 else error
        total += own
    return total


@lean_kernel
def add_residuals(
    rows: np.ndarray,
    offsets: np.ndarray,
    labels: np.ndarray,
    starts: np.ndarray,
    positions: np.ndarray,
    contents: np.ndarray,
    scale: float,
    sums: np.ndarray,
) -> None:
    """Add each value's residual e = value - content, weighted by exp(-scale e^2), into `sums`.

    Its first three columns are m, the least scale e^2 met (inf at first), and the sums of w and of w e, where
    w = exp(m - scale e^2). The nearest value thus has weight 1, and no sum underflows. If scale > 0 three
    more describe the values that the content fails to explain: the sums of u, u e and u e^2, where
    u = 1 - exp(-scale e^2).
    """
    for row in range(len(rows)):
        for label in labels[offsets[row] : offsets[row + 1]]:
            for entry in range(np.uint64(starts[label]), np.uint64(starts[label + 1])):
                residual = np.float64(rows[row, positions[entry]]) - np.float64(contents[entry])
                exponent, least, weight = scale * residual * residual, sums[entry, 0], 1.0
                if exponent < least:
                    shrink = np.exp(exponent - least)
                    sums[entry, 0] = exponent
                    sums[entry, 1] *= shrink
                    sums[entry, 2] *= shrink
                elif exponent > least:
                    weight = np.exp(least - exponent)
                sums[entry, 1] += weight
                sums[entry, 2] += weight * residual
                if scale > 0:
                    unexplained = -np.expm1(-exponent)
                    sums[entry, 3] += unexplained
                    sums[entry, 4] += unexplained * residual
                    sums[entry, 5] += unexplained * residual * residual
