"""Deciding from the links which rows are kept, and which kept row stands for each of the others.

The decision takes turns. In each, every cell goes through its undecided rows by rank, and a row that is
not yet claimed there claims all rows near it. A row that no row of lower rank has claimed in any cell is
kept, and the rows that it claimed are dropped. The rest wait for the next turn. So no two kept rows are
near each other, and a crowd of copies takes one link a row.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

LINK = np.dtype([("claimant", "<i8"), ("row", "<i8"), ("distance", "<f8")])
UNDECIDED, _WAITING, KEPT, DROPPED = range(4)
BYTES_PER_ROW, BYTES_PER_COPY = 3, 64

_TURNS_IN_ORDER = 3

Links: TypeAlias = Callable[[], Iterable[np.ndarray]]


def random_keys(rows: np.ndarray, salt: np.uint64) -> np.ndarray:
    """Return SplitMix64's outputs at these places. Different rows never get the same."""
    keys = salt + rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(keys ^ (keys >> np.uint64(31)))


def ranks_of(rows: np.ndarray, turn: int, n_own: int) -> np.ndarray:
    """Rows from `n_own` on are kept already, and go first. Then come the earlier rows.

    Late turns shuffle, or the frames of a film could take a turn for each cell.
    """
    ranks = rows.astype(np.uint64) + np.uint64(1)
    return (ranks if turn < _TURNS_IN_ORDER else random_keys(ranks, np.uint64(turn))) * (rows < n_own)


def verdicts(n_rows: int, n_own: int, turns: Sequence[Links]) -> np.ndarray:
    """Say of each row whether it is `KEPT`, `DROPPED` or `UNDECIDED` after these turns."""
    state = np.full(n_rows, UNDECIDED, np.uint8)
    for turn, read in enumerate(turns):
        for links in read():
            beaten = links["row"][
                ranks_of(links["claimant"], turn, n_own) < ranks_of(links["row"], turn, n_own)
            ]
            state[beaten] = np.maximum(state[beaten], _WAITING)
        state[state == UNDECIDED] = KEPT
        state[state == _WAITING] = UNDECIDED
        for links in read():
            state[links["row"][state[links["claimant"]] == KEPT]] = DROPPED
    return state


class Groups(NamedTuple):
    """The dropped `rows` and those kept for them, in order. A group is named after its kept row.

    A dropped row's `match` is the nearest kept row, and a kept row's is the nearest of its group.
    """

    rows: np.ndarray
    group: np.ndarray
    match: np.ndarray
    distance: np.ndarray

    @classmethod
    def of(cls, n_rows: int, n_own: int, turns: Sequence[Links], repeats: Links) -> "Groups":
        """`repeats` links rows that took no part in the turns to their equals."""
        is_kept, is_linked = verdicts(n_rows, n_own, turns) == KEPT, np.zeros(n_rows, bool)
        for links in (links for read in (*turns, repeats) for links in read()):
            is_linked[links["claimant"]] = is_linked[links["row"]] = True
        rows = np.flatnonzero(is_linked)
        match, distance = rows.copy(), np.full(len(rows), np.inf)

        def offer(takers: np.ndarray, others: np.ndarray, distances: np.ndarray) -> None:
            places = np.searchsorted(rows, takers)
            np.minimum.at(distance, places, distances)
            nearest = np.flatnonzero(distances == distance[places])
            nearest = nearest[np.unique(places[nearest], return_index=True)[1]]
            match[places[nearest]] = others[nearest]

        for links in (links[links["claimant"] >= n_own] for links in turns[0]()):
            offer(links["row"], links["claimant"], links["distance"])
        is_leak = match >= n_own  # It names a row of the other collection, even if one of its own is nearer.
        for found in (links for read in turns for links in read()):
            links = found[is_kept[found["claimant"]] & ~is_leak[np.searchsorted(rows, found["row"])]]
            offer(links["row"], links["claimant"], links["distance"])
        for links in repeats():
            equals = np.searchsorted(rows, links["claimant"])
            offer(links["row"], match[equals], np.where(is_kept[links["claimant"]], 0, distance[equals]))
        group = match.copy()
        is_dropped = group != rows
        offer(group[is_dropped], rows[is_dropped], distance[is_dropped])
        is_listed = (match != rows) & (rows < n_own)
        return cls(rows[is_listed], group[is_listed], match[is_listed], distance[is_listed])
