"""The view of near copies: some of their groups, from a table that may be larger than memory."""

from typing import NamedTuple

import fsspec
import numpy as np

from distfrag._answers.curation.found import find_copies, is_table, read_copies
from distfrag._answers.curation.store import KIND
from distfrag._runtime.stores.folder import Folder
from distfrag._runtime.stores.store import is_store, open_store
from distfrag._views.report.entries import Entry, spread
from distfrag._views.report.found import parent_of
from distfrag._views.report.listing import Listing
from distfrag._views.report.view import Figure, RowsView
from distfrag._views.report.wording import brief, shorten
from distfrag._views.results import Results

MEMBERS = 6  # Of a group, so many are drawn.

_WATCHED_GROUPS, _GROUPS = 20_000, 60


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


def choose_groups(results: Results, location: str, count: int) -> Copies:
    """Of the first 20,000 groups, return the largest, and as many from all over the rest."""
    import pandas as pd

    sizes, kept, n_rows, n_kept = pd.Series([], dtype=np.int64), None, 0, 0
    for batch in read_copies(location, results):
        n_rows, n_kept = n_rows + len(batch), n_kept + int(batch["keep"].sum())
        counts = batch["group"].value_counts(sort=False)
        new = counts.index.difference(sizes.index)[: _WATCHED_GROUPS - len(sizes)]
        sizes = sizes.reindex(sizes.index.append(new), fill_value=0)
        sizes += counts.reindex(sizes.index, fill_value=0)
        watched = batch[batch["group"].isin(sizes.index)].reindex(
            columns=["patch", "group", "keep", "distance"]
        )
        if len(watched):
            kept = pd.concat([kept, watched]).groupby("group").head(MEMBERS)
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


class CopiesView(RowsView):
    """`location` is a store of near copies, or a table of them that the user may have edited."""

    share = 0.15

    def __init__(self, results: Results, location: str) -> None:
        is_stored = not is_table(location)
        super().__init__(open_store(location) if is_stored else results.reads[0])
        self._results, self.location = results, location

    def stamp(self) -> str:
        if not is_table(self.location):
            return self.store.fingerprint
        system, path = fsspec.url_to_fs(self.location)
        return str(system.ukey(path))

    def figures(self) -> list[Figure]:
        found = choose_groups(self._results, self.location, 0)
        return [Figure("Near copies", brief(found.n_to_drop), f"to drop, of {found.n_rows:,} that have one")]

    def entry(self, listing: Listing) -> Entry:
        count = int(min(_GROUPS, 1 + listing.most_listed / 3 / MEMBERS))
        copies, groups = choose_groups(self._results, self.location, count), []
        entries = iter(listing.thumbnails([each.patch for group in copies.groups for each in group.members]))
        keeping = listing.beyond(self.share)
        for number, size, members in copies.groups:
            listed = [{**next(entries), "keep": keep, "apart": distance} for _, keep, distance in members]
            if listing.admit([*listed, {"id": number, "size": size, "members": []}], keeping):
                groups.append({"id": number, "size": size, "members": listed})
                listing.listed += listed
        name = shorten(self.location.rpartition("/")[2].encode(errors="replace").decode(), 60)
        return {"copies": {"groups": groups, "rows": copies.n_rows, "toDrop": copies.n_to_drop, "file": name}}


def copies_view(results: Results, place: Folder) -> CopiesView | None:
    """Return the view of the near copies among the rows that lie in a folder, or beside a store."""
    if KIND in results:
        return CopiesView(results, str(results[KIND]))
    if not (results.has_labels or results.rows):
        return None
    folder = parent_of(place) if is_store(str(place)) else place
    found = find_copies(folder, results)
    return CopiesView(results, found[0]) if found else None
