"""From links between near copies to their groups."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from distfrag._answers.curation.kernels import join_sets, roots_of

BYTES_PER_COPY = 56


@dataclass(frozen=True)
class Groups:
    """The `rows` that have a near copy, in order. A group is named after its first row, which is kept.

    `match` is the nearest of the rows that each was linked to, and `distance` how far away that is.
    """

    rows: np.ndarray
    group: np.ndarray
    match: np.ndarray
    distance: np.ndarray

    @classmethod
    def of(cls, n_rows: int, read_links: Callable[[], Iterable[np.ndarray]]) -> "Groups":
        is_linked = np.zeros(n_rows, bool)
        for links in read_links():
            is_linked[links["first"]] = is_linked[links["second"]] = True
        rows = np.flatnonzero(is_linked)
        parents, match, distance = np.arange(len(rows)), np.empty_like(rows), np.full(len(rows), np.inf)
        for links in read_links():
            firsts, seconds = np.searchsorted(rows, links["first"]), np.searchsorted(rows, links["second"])
            join_sets(parents, firsts, seconds)
            for places, others in ((firsts, links["second"]), (seconds, links["first"])):
                np.minimum.at(distance, places, links["distance"])
                nearest = np.flatnonzero(links["distance"] == distance[places])
                nearest = nearest[np.unique(places[nearest], return_index=True)[1]]
                match[places[nearest]] = others[nearest]
        return cls(rows, rows[roots_of(parents, np.arange(len(rows)))], match, distance)
