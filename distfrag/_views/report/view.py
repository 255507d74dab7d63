"""What a method adds to the report. It subclasses one of these in its view.py, and names that in `_kinds.py`.

Its script is the view.js beside that, after any view_*.js. They join the page, in a block of their own, only
when the view does. assets/places.js says what a script provides.
"""

import sys
from collections.abc import Iterable
from fnmatch import fnmatch
from importlib.resources import files
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from distfrag._runtime.stores.store import Store
from distfrag._views.report.backdrops import Backdrops
from distfrag._views.report.display import Bands
from distfrag._views.report.entries import Entry
from distfrag._views.report.wording import counted

if TYPE_CHECKING:
    from distfrag._views.report.listing import Listing

_CURVE_POINTS = 400


class Figure(NamedTuple):
    name: str
    value: str
    remark: str


class Table(NamedTuple):
    """`best` is the place of the row that stands out."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    best: int
    note: str


class Curve(NamedTuple):
    title: str
    x_label: str
    x: list[int]
    y: list[float]


def curve(title: str, x_label: str, values: Iterable[float], first: int = 1) -> list[Curve]:
    """Return the curve of some values at a few hundred points, or no curve if they cannot be drawn."""
    y = np.fromiter(values, np.float64)
    if not len(y) or not np.isfinite(y).all():
        return []
    at = np.unique(np.linspace(0, len(y) - 1, _CURVE_POINTS).round().astype(np.int64))
    return [Curve(title, x_label, (at + first).tolist(), y[at].tolist())]


class View:
    """A store's part of the summary."""

    terms: ClassVar[dict[str, str]] = {}  # The meanings of the words that its figures use.
    roles: ClassVar[
        dict[str, str]
    ] = {}  # What to call its further sets of images, by their keys in `inputs`.

    def __init__(self, store: Store) -> None:
        self.store = store

    def figures(self) -> list[Figure]:
        return []

    def curves(self) -> list[Curve]:
        return []

    def tables(self) -> list[Table]:
        return []

    def stamp(self) -> str | None:
        """Return what changes with any file that it reads beside the stores, which outdates the report."""
        return None

    def script(self) -> str:
        folder = files(str(sys.modules[type(self).__module__].__package__))
        names = sorted(
            (each.name for each in folder.iterdir() if fnmatch(each.name, "view*.js")), reverse=True
        )
        return "\n".join((folder / name).read_text("utf-8") for name in names)


class ImagesView(View):
    """A result for whole images. Its script gets its entry as one of `data.results`."""

    def entry(self, backdrops: Backdrops, bands: Bands, room: float) -> Entry:
        """Return what the script draws, in at most `room` bytes of JSON."""
        raise NotImplementedError

    def entry_without_images(self, bands: Bands, room: float) -> Entry | None:
        """Return the same for a store that holds only a model, or None if that has nothing to draw."""
        return None

    def where(self) -> str:
        count = self.store.summary.get("n_images")
        return "a model alone" if count is None else f"in {counted(count, 'image')}"


class RowsView(View):
    """A result for patches or vectors. Such views share their rows' pictures, and one entry, `data.rows`."""

    share = 0.0  # The most that it takes of the listing's room. Those that take the least go first.

    def entry(self, listing: "Listing") -> Entry:
        """Return its part of `data.rows`, having paid for it with `listing.admit`."""
        return {}
