"""The search for the device that `resources` names. Its answers are the same on either."""

import numpy as np

from distfrag._data.rows.arrays import Rows, as_rows
from distfrag._neighbours.queries import Neighbours, nearest_rows
from distfrag._neighbours.search import Search
from distfrag._runtime.cards import require_card, wants_card

_LONGER = 8


def rows_for_device(X: object) -> Rows:
    """As `as_rows`. For a card, an array in memory has longer blocks: the Python round each is the cost."""
    rows = as_rows(X)
    return rows.in_blocks_of(_LONGER * rows.block_rows) if wants_card() and rows is not X else rows


def search_type() -> type[Search]:
    if not wants_card():
        return Search
    require_card()
    from distfrag._neighbours.card.search import CardSearch

    return CardSearch


def nearest_on_device(rows: Rows, queries: np.ndarray, m: int, *, cosine: bool) -> Neighbours:
    """As `nearest_rows`."""
    if not wants_card():
        return nearest_rows(rows, queries, m, cosine=cosine)
    require_card()
    from distfrag._neighbours.card import search

    return search.nearest_rows(rows, queries, m, cosine=cosine)
