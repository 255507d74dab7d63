"""Choosing the groups of near copies to show, from a table that may be larger than memory."""

from typing import NamedTuple

import numpy as np

from distfrag._answers.curation.found import read_copies
from distfrag._views.report.entries import spread
from distfrag._views.results import Results

_WATCHED_GROUPS = 20_000


class Member(NamedTuple):
    patch: int
    keep: bool
    distance: float | None


class Group(NamedTuple):
    """`members` are its first few."""

    number: int
    size: int
    members: list[Member]


class Copies(NamedTuple):
    n_rows: int
    n_to_drop: int
    groups: list[Group]


def choose_groups(results: Results, location: str, count: int, n_members: int) -> Copies:
    """Of the first 20,000 groups, return the largest, and as many from all over the rest."""
    import pandas as pd

    rows = results["patches" if "patches" in results else "kmeans"]
    sizes, kept, n_rows, n_kept = pd.Series([], dtype=np.int64), None, 0, 0
    for batch in read_copies(location, rows):
        n_rows, n_kept = n_rows + len(batch), n_kept + int(batch["keep"].sum())
        counts = batch["group"].value_counts(sort=False)
        new = counts.index.difference(sizes.index)[: _WATCHED_GROUPS - len(sizes)]
        sizes = sizes.reindex(sizes.index.append(new), fill_value=0)
        sizes += counts.reindex(sizes.index, fill_value=0)
        watched = batch[batch["group"].isin(sizes.index)].reindex(
            columns=["patch", "group", "keep", "distance"]
        )
        if len(watched):
            kept = pd.concat([kept, watched]).groupby("group").head(n_members)
    if kept is None:
        return Copies(n_rows, 0, [])
    order = sizes.sort_index().sort_values(ascending=False, kind="stable").index.tolist()
    largest, rest = order[: (count + 1) // 2], order[(count + 1) // 2 :]
    kept["distance"] = pd.to_numeric(kept["distance"], errors="coerce")
    groups = []
    for number in largest + [rest[place] for place in spread(count // 2, len(rest))]:
        members = kept.loc[kept["group"] == number, ["patch", "keep", "distance"]].itertuples(index=False)
        listed = [Member(int(p), bool(keep), float(d) if np.isfinite(d) else None) for p, keep, d in members]
        groups.append(Group(int(number), int(sizes[number]), listed))
    return Copies(n_rows, n_rows - n_kept, groups)
