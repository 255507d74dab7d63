"""The merge loop's decisions: the choice of pivot, the log, and runs of both inside one call."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from distfrag._methods.fragments.kernels.merge_bitsets import search_bitsets, share_in_bitsets
from distfrag._methods.fragments.kernels.merge_lists import Lists, settle_lists, share_in_lists, tally_lists
from distfrag._methods.fragments.kernels.merge_values import Table, Values, add_fragment
from distfrag._runtime.kernels.jit import inline, lean_kernel


class Ledger(NamedTuple):
    """All that the driver knows. It holds no pixel.

    `log` has a row (pivot, partner, shared pixels) for each decision, and partner -1 for a pivot
    that retired; `lengths` has the code's length after each. `totals` holds the number of decisions,
    the pixels of all supports, and the other symbols. `worth` is a tournament tree: its second half
    has each fragment's worth as a pivot (0 once retired), and node i the larger of 2 i and 2 i + 1.
    """

    table: Table
    beta: float
    worth: ndarray
    log: ndarray
    lengths: ndarray
    totals: ndarray


@inline
def _set_worth(worth: ndarray, fragment: int, value: float) -> None:
    node = len(worth) // 2 + fragment
    worth[node] = value
    while node > 1:
        node >>= 1
        worth[node] = max(worth[2 * node], worth[2 * node + 1])


@lean_kernel
def next_pivot(worth: ndarray) -> int:
    """Return the first fragment of the largest worth, or -1 if none is worth enough to gain."""
    if worth[1] <= 2:
        return -1
    node = 1
    while 2 * node < len(worth):
        node = 2 * node + (worth[2 * node] < worth[node])
    return node - len(worth) // 2


@lean_kernel
def record(ledger: Ledger, a: int, b: int, shared: int) -> None:
    """Log that a merges with b, or retires if b is -1."""
    table, totals, decision = ledger.table, ledger.totals, ledger.totals[0]
    if b < 0:
        _set_worth(ledger.worth, a, 0.0)
    else:
        new = table.n_fragments[0]
        add_fragment(table, a, b, shared)
        totals[1] -= shared
        totals[2] += table.weight[new] + 2
        for fragment in (a, b, new):
            if not table.size[fragment]:
                totals[2] -= table.weight[fragment] + 2
            if fragment == new or ledger.worth[len(ledger.worth) // 2 + fragment] > 0:
                _set_worth(
                    ledger.worth, fragment, ledger.beta * table.size[fragment] - table.weight[fragment]
                )
    ledger.log[decision, 0], ledger.log[decision, 1], ledger.log[decision, 2] = a, b, shared
    ledger.lengths[decision] = ledger.beta * totals[1] + totals[2]
    totals[0] += 1


@lean_kernel
def decide_in_bitsets(
    ledger: Ledger, table: Table, values: Values, bits: ndarray, gains: ndarray, decisions: int
) -> None:
    """Make and apply up to this many decisions. `gains` is scratch for one float."""
    for _ in range(decisions):
        pivot = next_pivot(ledger.worth)
        if pivot < 0:
            return
        gains[0] = 0
        _, partner, shared = search_bitsets(table, values, bits, pivot, ledger.beta, np.int64(0), gains)
        record(ledger, pivot, partner, shared)
        if partner >= 0:
            share_in_bitsets(table, values, bits, pivot, partner, np.bool_(True))


@lean_kernel
def decide_in_lists(
    ledger: Ledger,
    table: Table,
    values: Values,
    lists: Lists,
    scratch: ndarray,
    counts: ndarray,
    decisions: int,
) -> None:
    """Make and apply up to this many decisions."""
    for _ in range(decisions):
        pivot = next_pivot(ledger.worth)
        if pivot < 0:
            return
        tally_lists(table, values.quantised, lists, pivot, np.int64(0), np.int64(1), scratch, counts)
        _, partner, shared = settle_lists(table, values, lists, pivot, ledger.beta, counts)
        record(ledger, pivot, partner, shared)
        if partner >= 0:
            share_in_lists(table, values, lists, pivot, partner, np.bool_(True))
