"""The two nearest centres of a few rows, in squared distance."""

import numpy as np

from distfrag._methods.kmeans.seeding_sample import PIECE_VALUES, pieces, squared_table, table_type
from distfrag._neighbours.kernels import tables as portable_tables
from distfrag._neighbours.kernels.tables import DISTANCE_LANES, TwoNearest
from distfrag._neighbours.reading import for_kernels, squared_distances, unit_rows
from distfrag._neighbours.search import Search
from distfrag._neighbours.sketching import Basis
from distfrag._runtime.limits import single_threaded_blas

_LARGEST_TABLE = 1 << 18  # In values of centres. More would not stay in a core's cache.
_GROUPS = 16
_BASIS_CENTERS = 1024


def _by_table(centers: np.ndarray, rows: np.ndarray) -> TwoNearest:
    """Choose the two in the precision of a table, and measure them exactly."""
    packed = portable_tables.in_lanes(centers, DISTANCE_LANES, table_type(rows))
    tables = (
        squared_table(packed, part) for part in pieces(rows, max(16, PIECE_VALUES // max(centers.shape)))
    )
    found = TwoNearest.joined(portable_tables.two_nearest(table, len(centers)) for table in tables)
    found.losses[:] = squared_distances(rows, centers, found.labels)
    if len(centers) > 1:
        found.second_losses[:] = squared_distances(rows, centers, found.second_labels)
    return found


class RunnersUp:
    """The quick search finds only the nearest, so many centres are dealt into groups.

    The second is then the nearest of another group, or the second of the nearest's own.
    """

    def __init__(self, centers: np.ndarray, *, cosine: bool) -> None:
        centers, self._cosine = np.array(centers, np.float64, order="C"), cosine
        is_large = centers.size > _LARGEST_TABLE and len(centers) >= DISTANCE_LANES * _GROUPS
        self._groups = [centers[first::_GROUPS].copy() for first in range(_GROUPS)] if is_large else [centers]
        self._searches: dict[np.dtype, list[Search]] = {}

    def _searches_for(self, dtype: np.dtype) -> list[Search]:
        if dtype not in self._searches:
            with single_threaded_blas:
                basis = Basis.fit(np.vstack([group[: _BASIS_CENTERS // _GROUPS] for group in self._groups]))
            self._searches[dtype] = [Search(group, dtype, basis) for group in self._groups]
        return self._searches[dtype]

    def __call__(self, rows: np.ndarray) -> TwoNearest:
        rows = unit_rows(rows) if self._cosine else for_kernels(rows)
        if len(self._groups) == 1:
            return _by_table(self._groups[0], rows)
        places, losses = zip(*(search(rows) for search in self._searches_for(rows.dtype)), strict=True)
        found = portable_tables.two_nearest(np.stack(losses, axis=1), _GROUPS)
        homes, labels = found.labels.copy(), np.stack(places, axis=1) * _GROUPS + np.arange(_GROUPS)
        for groups in (found.labels, found.second_labels):
            groups[:] = labels[np.arange(len(rows)), groups]
        for home in np.unique(homes):
            members = np.flatnonzero(homes == home)
            within = _by_table(self._groups[home], rows[members])
            is_first = within.labels * _GROUPS + home == found.labels[members]
            other = np.where(is_first, within.second_labels, within.labels) * _GROUPS + home
            other_losses = np.where(is_first, within.second_losses, within.losses)
            nearer = other_losses < found.second_losses[members]
            found.second_labels[members[nearer]] = other[nearer]
            found.second_losses[members[nearer]] = other_losses[nearer]
        return found
