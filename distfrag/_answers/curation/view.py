"""The view of near copies: the most doubtful pairs, from a table that may be larger than memory."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import fsspec
import numpy as np

from distfrag._answers.curation.found import find_copies, is_table, read_copies
from distfrag._answers.curation.store import KIND, crowd_warning
from distfrag._answers.search.sheet import row_names
from distfrag._runtime.stores.folder import Folder
from distfrag._runtime.stores.store import is_store, open_store
from distfrag._views.report.entries import Entry, size_of, table_entry
from distfrag._views.report.found import parent_of
from distfrag._views.report.listing import Listing
from distfrag._views.report.view import Figure, RowsView
from distfrag._views.report.wording import brief, shorten
from distfrag._views.results import Results

if TYPE_CHECKING:
    import pandas

_MOST_PAIRS, _MOST_LISTED = 200, 50_000
_COLUMNS = ["patch", "group", "keep", "leak", "match", "distance"]


class Copies(NamedTuple):
    """The table's `first` rows, and the dropped rows that are `farthest` from their matches."""

    n_rows: int
    n_to_drop: int
    n_unequal: int
    first: "pandas.DataFrame"
    farthest: "pandas.DataFrame"


def _summed_up(results: Results, location: str) -> Copies:
    import pandas as pd

    firsts, farthest, n_rows, n_to_drop, n_unequal = [], None, 0, 0, 0
    for given in read_copies(location, results):
        batch = given.reindex(columns=_COLUMNS)  # An edited table may have lost the last three.
        batch["leak"] = batch["group"] >= results.n_patches
        batch["match"] = (
            pd.to_numeric(batch["match"], errors="coerce").fillna(batch["group"]).astype(np.int64)
        )
        batch["distance"] = pd.to_numeric(batch["distance"], errors="coerce")
        dropped = batch[~batch["keep"]]
        firsts += [batch[: _MOST_LISTED - n_rows]] if n_rows < _MOST_LISTED else []
        farthest = pd.concat([farthest, dropped]).sort_values("distance", ascending=False, kind="stable")[
            :_MOST_PAIRS
        ]
        n_rows, n_to_drop = n_rows + len(batch), n_to_drop + len(dropped)
        n_unequal += int((dropped["distance"] > 0).sum())
    return Copies(n_rows, n_to_drop, n_unequal, pd.concat(firsts), farthest)


class CopiesView(RowsView):
    """`location` is a store of near copies, or a table of them that the user may have edited."""

    share = 0.25

    def __init__(self, results: Results, location: str) -> None:
        is_stored = not is_table(location)
        super().__init__(open_store(location) if is_stored else results.reads[0])
        self._results, self.location = results, location

    @cached_property
    def copies(self) -> Copies:
        return _summed_up(self._results, self.location)

    def stamp(self) -> str:
        if not is_table(self.location):
            return self.store.fingerprint
        system, path = fsspec.url_to_fs(self.location)
        return str(system.ukey(path))

    def _rule(self) -> str:
        if self.store.kind == KIND:
            return "within {within:g} of a kept one, by {metric} distance".format(**self.store.settings)
        farthest = self.copies.farthest["distance"].max()
        return "for a kept one" + (f" at most {farthest:.4g} away" if np.isfinite(farthest) else "")

    def figures(self) -> list[Figure]:
        remark = f"of {self._results.n_patches:,} to drop, each {self._rule()}"
        return [Figure("Near copies", brief(self.copies.n_to_drop), remark)]

    def _table(self, room: float) -> Entry:
        first = self.copies.first
        columns = first.astype(object).where(first.notna(), None).to_dict("list")
        return table_entry(
            {"name": row_names(self._results.origins, first["patch"].to_numpy()), **columns}, room
        )

    def entry(self, listing: Listing) -> Entry:
        copies, keeping = self.copies, listing.beyond(self.share)
        table = self._table(self.share * listing.room / 3)
        listing.left -= size_of(table)
        shown, pairs = copies.farthest[: int(min(_MOST_PAIRS, 1 + listing.most_listed / 6))], []
        is_ours = ~shown["leak"] & shown["match"].between(0, self._results.n_patches - 1)
        numbers = np.union1d(shown["patch"], shown["match"][is_ours]).tolist()
        rows = dict(zip(numbers, listing.thumbnails(numbers), strict=True))
        for patch, has_picture, match, distance in zip(
            shown["patch"], is_ours, shown["match"], shown["distance"], strict=True
        ):
            both = [rows[patch], rows[match]] if has_picture else [rows[patch]]
            if listing.admit([*both, {"rows": [], "match": match, "distance": 1 / 3}], keeping):
                pairs.append(
                    {"rows": both, "match": match, "distance": None if np.isnan(distance) else distance}
                )
                listing.listed += both
        name = shorten(self.location.rpartition("/")[2].encode(errors="replace").decode(), 60)
        return {
            "copies": {
                "pairs": pairs,
                "table": table,
                "rows": copies.n_rows,
                "toDrop": copies.n_to_drop,
                "file": name,
                "rule": self._rule(),
                "warnings": crowd_warning(self._results.n_patches, copies.n_unequal),
            }
        }


def copies_view(results: Results, place: Folder) -> CopiesView | None:
    """Return the view of the near copies among the rows that lie in a folder, or beside a store."""
    if KIND in results:
        return CopiesView(results, str(results[KIND]))
    if not (results.has_labels or results.rows):
        return None
    folder = parent_of(place) if is_store(str(place)) else place
    found = find_copies(folder, results)
    return CopiesView(results, found[0]) if found else None
