"""The search: prepare a set of centres, ask for each row's nearest, and update the set.

The answer is defined by `exact_squared`: float64, in one fixed order, ties to the smallest number.
"""

import os
import threading
from typing import NamedTuple, TypeAlias

import numpy as np

from distfrag._neighbours.basis import Basis
from distfrag._neighbours.kernels import amx
from distfrag._neighbours.kernels.distances import FullRows
from distfrag._neighbours.queries import Neighbours, Queries
from distfrag._neighbours.reading import (
    full_rows,
    kernel_dtype,
    spread_rows,
    squared_distances,
    squared_shifts,
)
from distfrag._neighbours.routes.direct import DirectRoute
from distfrag._neighbours.routes.matrix_unit import MatrixUnitRoute
from distfrag._neighbours.routes.quantised import QuantisedRoute
from distfrag._neighbours.routes.route import CenterSet, Route, RowState
from distfrag._neighbours.routes.sketches import SketchRoute

RouteType: TypeAlias = type[Route]

_TRIAL_ROWS = 12, 48
_LEAST_FILTER_CYCLES = 120  # For a row. No route that filters takes fewer.
_TRIAL_CYCLES = 1_000_000  # About what it takes to prepare and try those routes.
_FEW_VALUES = 1 << 17  # In a block that is small enough to be the only one.


def filtering_routes() -> tuple[RouteType, ...]:
    """Return the routes that prepare the centres so as to measure few of them, for this processor."""
    return SketchRoute, MatrixUnitRoute if amx.is_usable() else QuantisedRoute


def state_bytes(n_values: int, k: int = 0) -> int:
    """Return the most that any route holds for each row of a block, with its bounds for k centres."""
    return max(route.state_bytes(n_values, k) for route in filtering_routes())


class Tracked(NamedTuple):
    """A block's route with the `kernel_dtype` of its rows, and what the route knows of them."""

    route: tuple[RouteType, np.dtype]
    state: RowState


class Following(NamedTuple):
    route: Route
    drift: np.ndarray


class Examples:
    """A few rows that are spread over all `n_rows`, and the routes that they have shown to be quickest."""

    def __init__(self, rows: np.ndarray, n_rows: int, cosine: bool = False) -> None:
        count = min(_TRIAL_ROWS[-1], len(rows))
        self.rows, self.n_rows = full_rows(rows[:: len(rows) // count][:count], cosine), n_rows
        self.routes: dict[tuple[bool, int], RouteType] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Examples, (self.rows.values, self.n_rows, len(self.rows.factors) > 0)


class Search:
    """A set of centres (k, d). With `cosine` they have length one, and rows count as scaled to that.

    A `basis` fitted to the rows prunes more than the default, which is fitted to the centres. Routes are
    made where they are first used, so only the centres travel to a worker, whose processor may be another.
    With `examples` the routes are tried once, on those. Otherwise they are tried on each block.
    """

    def __init__(
        self,
        centers: np.ndarray,
        basis: Basis | None = None,
        *,
        cosine: bool = False,
        examples: Examples | None = None,
    ) -> None:
        self._examples = examples
        self._set = CenterSet(np.require(centers, np.float64, ["C", "A", "W"]), cosine, basis)
        self.stamp, self.previous_stamp = os.urandom(8), b""
        self._drift: np.ndarray | None = None
        self._forget()

    def _forget(self) -> None:
        self._locks: dict[RouteType, threading.Lock] = {}
        self._routes: dict[tuple[RouteType, np.dtype], Route] = {}
        self._hints: dict[tuple[RouteType, np.dtype], object] = {}
        self._used: dict[tuple[RouteType, np.dtype], Route] = {}  # Those that were not only tried.

    def __getstate__(self) -> dict[str, object]:
        return {name: vars(self)[name] for name in ("_set", "_examples", "stamp", "previous_stamp", "_drift")}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._forget()

    @property
    def centers(self) -> np.ndarray:
        return self._set.values

    @property
    def basis(self) -> Basis:
        return self._set.basis

    @property
    def cosine(self) -> bool:
        return self._set.cosine

    def updated(self, centers: np.ndarray, shifts: np.ndarray | None = None) -> "Search":
        """Return the search for these centres in new places. `shifts` are their squared moves, if known."""
        following = type(self)(centers, self._set.basis, cosine=self.cosine, examples=self._examples)
        if shifts is None:
            shifts = squared_shifts(centers, self.centers)
        following._drift = np.sqrt(shifts) * (self._set.basis.scale * (1 + 1e-6))
        following._hints = {key: route.hint for key, route in self._routes.items()}
        for kind, dtype in self._used:  # Now, while all threads can help and none has to wait.
            following._prepared(kind, dtype)
        following.previous_stamp = self.stamp
        return following

    def nearest(self, rows: np.ndarray, m: int) -> Neighbours:
        """Return each row's nearest `m` centres, of which there must be so many."""
        return Queries(rows, m, cosine=self.cosine).among(self.centers)

    def labels(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's nearest centre, as int32. It is quicker than `nearest` for one."""
        return self._labels(full_rows(rows, self.cosine))

    def assign(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' labels and squared distances."""
        labels = self._labels(full := full_rows(rows, self.cosine))
        return labels, squared_distances(full.values, self.centers, labels, full.factors)

    def _labels(self, rows: FullRows) -> np.ndarray:
        tracked = self.track(rows, self.quickest_route(rows, kept=False), kept=False)
        self.advance(rows, tracked, since=None)
        return tracked.state.labels

    def _prepared(self, kind: RouteType, dtype: np.dtype) -> Route:
        if (key := (kind, dtype)) not in self._routes:
            with self._locks.setdefault(kind, threading.Lock()):
                if key not in self._routes:
                    self._routes[key] = kind(self._set, dtype, self._hints.get(key))
        return self._routes[key]

    def _route(self, kind: RouteType, rows: FullRows) -> Route:
        return self._prepared(kind, kernel_dtype(rows.values.dtype))

    def _trial(self, kind: RouteType, rows: FullRows, kept: bool) -> float:
        route = self._route(kind, rows)
        distances = route.update(rows, route.new_state(rows, kept=False), None)
        return route.cycles(distances / len(rows.values), kept=kept)

    def quickest_route(self, rows: FullRows, *, kept: bool) -> RouteType:
        """`kept` says that the rows' state will serve many steps."""
        if (examples := self._examples) is None:
            return self._quickest(rows, len(rows.values), kept)
        key = kept, len(self.centers).bit_length() // 2  # A verdict holds for about as many centres.
        if key not in examples.routes:
            examples.routes[key] = self._quickest(examples.rows, examples.n_rows, kept)
        return examples.routes[key]

    def _quickest(self, rows: FullRows, n_rows: int, kept: bool) -> RouteType:
        """Try the routes on a few rows, and on more if it is close."""
        direct = self._route(DirectRoute, rows).cycles(0, kept=kept)
        preparing = (
            _TRIAL_CYCLES + 4 * self.centers.size if n_rows * rows.values.shape[1] < _FEW_VALUES else 0
        )
        if n_rows * (direct - _LEAST_FILTER_CYCLES) <= preparing:
            return DirectRoute
        for most in _TRIAL_ROWS:
            few = spread_rows(rows, min(most, n_rows // 16 + 1))
            cycles = {kind: self._trial(kind, few, kept) for kind in filtering_routes()}
            is_hopeless = direct > 2 * min(cycles.values())
            cycles[DirectRoute] = direct if is_hopeless else self._trial(DirectRoute, few, kept)
            first, second, _ = sorted(cycles, key=cycles.__getitem__)
            if len(few.values) < most or cycles[second] > 2 * cycles[first]:
                break
        return first

    def track(self, rows: FullRows, route: RouteType, *, kept: bool) -> Tracked:
        """Prepare rows for a route. They have no labels until `advance`."""
        key = route, kernel_dtype(rows.values.dtype)
        return Tracked(key, self._prepared(*key).new_state(rows, kept=kept))

    def _use(self, key: tuple[RouteType, np.dtype]) -> Route:
        return self._used.get(key) or self._used.setdefault(key, self._prepared(*key))

    def advance(self, rows: FullRows, tracked: Tracked, since: bytes | None) -> None:
        """Bring rows up to these centres, from the search whose stamp is `since`, if any."""
        if since != self.stamp:
            self._use(tracked.route).update(
                rows, tracked.state, self._drift if since == self.previous_stamp else None
            )

    def following(self, tracked: Tracked) -> Following | None:
        """Return how a kernel brings such rows here from the previous search, if one can."""
        route = self._use(tracked.route)
        return Following(route, self._drift) if self._drift is not None and route.is_one_kernel else None
