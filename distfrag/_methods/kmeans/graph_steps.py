"""The steps of `algorithm="graph"`, in which a row meets only the neighbours of its centre.

A row leaves its centre only for a nearer one, so no step raises the criterion. For that the driver keeps
every row's label. Tasks return only the sums of the clusters that their rows touched, a wave at a time.
"""

import functools
import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._methods.kmeans.descent import Assigner, Descent, Labelling, Step
from distfrag._methods.kmeans.kernels.cluster_sums import add_rows, recenter
from distfrag._methods.kmeans.kernels.step_sums import NEGLIGIBLE, Sums, add_members
from distfrag._methods.kmeans.lloyd import on_sphere
from distfrag._methods.kmeans.weights import weights_of
from distfrag._methods.kmeans.workspace import Workspace, spread_numbers
from distfrag._neighbours.graph import GraphSearch, farthest, find_links
from distfrag._neighbours.kernels.walk import Links
from distfrag._neighbours.queries import nearest_rows
from distfrag._neighbours.reading import full_rows, read_only, rounding_of, squared_shifts, unit_rows
from distfrag._runtime.blocks import Block
from distfrag._runtime.kernels import portable_math
from distfrag._runtime.kernels.buffers import aligned_zeros
from distfrag._runtime.passes import fold_pass
from distfrag._runtime.passes.threads import map_on_threads, pieces
from distfrag._runtime.progress import Progress

TASK_BYTES, WAVE_BYTES = 32 << 20, 512 << 20  # Of the sums that one task returns, and a wave of them.
_ADDED_VALUES = 1 << 19
_LEAST_TASKS = 64
_TOLERANCES = 20  # It stops when moving the centres gains under so many times what ends an exact fit.
_RELINK_EVERY = 8  # Steps.
_CHECKED_ROWS = 2000
_SPARE_ROWS = 64  # Of each span, for refilling empty clusters.


class _Touched:
    """What a task finds in consecutive blocks. Only the `clusters` that it touched have a row of `sums`."""

    def __init__(self, k: int, d: int) -> None:
        self._slots, self.clusters = np.full(k, -1, np.int32), np.empty(0, np.int32)
        self.sums = Sums(np.empty((0, d)), np.empty(0))
        self.labels: list[np.ndarray] = []
        self.weight = self.risk = 0.0
        self.far: list[tuple[float, int]] = []  # The loss and number of each block's farthest few rows.

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "sums": Sums(*(each[: len(self.clusters)] for each in self.sums))}

    def slots_of(self, labels: np.ndarray, most: int) -> np.ndarray:
        """Return the row of the sums for each label. There will be `most` clusters at most."""
        n_old, new = len(self.clusters), np.unique(labels[self._slots[labels] < 0])
        if len(self.sums.totals) < most:
            old, self.sums = self.sums, Sums(aligned_zeros((most, self.sums.sums.shape[1])), np.zeros(most))
            self.sums.sums[:n_old], self.sums.totals[:n_old] = old
        self._slots[new], self.clusters = n_old + np.arange(len(new)), np.concatenate([self.clusters, new])
        return self._slots[labels]

    def add_to(self, sums: np.ndarray, totals: np.ndarray) -> None:
        def add(slots: np.ndarray) -> None:
            part = read_only(self.sums.sums[slots[0] : slots[-1] + 1])
            add_rows(part, self.clusters[slots], np.ones(len(slots)), sums, unused)

        unused = np.empty(len(totals))
        map_on_threads(add, pieces(np.arange(len(self.clusters)), _ADDED_VALUES // sums.shape[1]))
        totals[self.clusters] += self.sums.totals[: len(self.clusters)]


@dataclass(frozen=True)
class _Walk:
    """Labels a block. `labels` are those that the rows from number `first` on had, if they had any."""

    search: GraphSearch
    labels: np.ndarray | None
    first: int = 0

    def __call__(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        before = None if self.labels is None else self.labels[block.start - self.first :][: len(block)]
        return self.search.assign(block.data, before)


def _add_block(
    walk: _Walk, width: float | None, most: int, total: list[_Touched] | None, block: Block
) -> list[_Touched]:
    (touched,) = total = total or [_Touched(*walk.search.centers.shape)]
    (labels, risks), weights = walk(block), weights_of(block)
    pulls = weights
    if width is not None:  # The cap keeps the weights from vanishing, however far a cluster's rows are.
        exponents = -np.minimum(risks / width, NEGLIGIBLE)
        pulls, risks = weights * portable_math.exp(exponents), -width * portable_math.expm1(exponents)
    slots = touched.slots_of(labels, most)
    add_members(full_rows(block.data, walk.search.cosine), slots, pulls, touched.sums)
    touched.labels.append(labels)
    if width is None:  # As in the exact steps, the robust loss gives no centre to a far row.
        losses = risks * (weights > 0)
        far = farthest(losses, min(_SPARE_ROWS, len(block)))
        far = far[losses[far] > rounding_of(walk.search.centers[labels[far]])]
        touched.far += zip(losses[far].tolist(), (block.start + far).tolist(), strict=True)
    touched.weight, touched.risk = touched.weight + weights.sum(), touched.risk + (weights * risks).sum()
    return total


class GraphDescent(Descent):
    """It takes its start, its scale and its tolerance from the `exact` descent of the same loss."""

    def __init__(self, space: Workspace, exact: Descent) -> None:
        self._space, self._exact, self.scale = space, exact, exact.scale
        self._least_gain = _TOLERANCES * (exact.least_gain or 0)

    def seed(self, rng: np.random.Generator) -> np.ndarray:
        centers = self._exact.seed(rng)
        self.scale = self._exact.scale
        return centers

    def _search(self, centers: np.ndarray) -> GraphSearch:
        links = Links(self.carried["starts"], self.carried["targets"])
        return GraphSearch(centers, links, self._space.basis, cosine=self._space.cosine)

    def _waves(self, search: GraphSearch, width: float | None) -> Iterator[_Touched]:
        """Yield the tasks' findings in the order of the rows. A task's blocks depend on the data alone."""
        space, rows, (k, d) = self._space, self._space.passes.source, search.centers.shape
        length = -(-rows.n_blocks // _LEAST_TASKS)
        if 8 * k * d > TASK_BYTES:
            length = min(length, max(1, TASK_BYTES // (8 * d * rows.block_rows)))
        most, labels = min(k, length * rows.block_rows), self.carried.get("labels")
        wave = length * max(2 * space.plan.threads, WAVE_BYTES // (8 * d * most))
        for first in range(0, rows.n_blocks, wave):
            start, stop = rows.start_of(first), rows.start_of(min(first + wave, rows.n_blocks))
            walk = _Walk(search, None if labels is None else labels[start:stop], start)
            yield from fold_pass(
                rows,
                functools.partial(_add_block, walk, width, most),
                list.__add__,
                title="a part of the step",
                minor=True,
                plan=space.plan,
                beside=space.passes.beside,
                blocks=range(rows.n_blocks)[first : first + wave],
                blocks_per_task=length,
            )

    def step(self, centers: np.ndarray) -> Step:
        (k, d), age = centers.shape, self.carried.get("age", np.array(0))
        if age % _RELINK_EVERY == 0:
            self.carried = {**self.carried, **find_links(centers)._asdict()}
        width = None if self.scale is None else 2 * self.scale**2
        sums, totals, weight, risk = aligned_zeros((k, d)), np.zeros(k), 0.0, 0.0
        labels: list[np.ndarray] = []
        far: list[tuple[float, int]] = []
        with Progress("k-means step", self._space.rows.n_rows, "rows", minor=True) as progress:
            for part in self._waves(self._search(centers), width):
                part.add_to(sums, totals)
                far += part.far
                labels, weight, risk = labels + part.labels, weight + part.weight, risk + part.risk
                progress.advance(sum(map(len, part.labels)))
        self.carried = {**self.carried, "labels": np.concatenate(labels), "age": age + 1}
        criterion, pull = risk / weight, totals.sum()
        if width is not None:
            is_small = criterion < width / 2  # Each of the two forms loses its digits at one end.
            logarithm = (
                portable_math.log1p(-criterion / width) if is_small else portable_math.log(pull / weight)
            )
            criterion = -width * float(logarithm)
        means, shifts, _ = recenter(sums, 1.0, totals, centers, self._space.basis.origin, sums)
        if self._space.cosine:
            shifts = squared_shifts(on_sphere(means, centers), centers)
        gain = math.fsum(totals * shifts) / pull
        self._refill(means, np.flatnonzero(totals == 0), far)
        # A wild row swamps the criterion of the first step, after which it takes a centre for itself.
        return Step(means, float(criterion), bool(age and gain <= self._least_gain * criterion))

    def _refill(self, centers: np.ndarray, empty: np.ndarray, far: list[tuple[float, int]]) -> None:
        """Put empty clusters' centres on the farthest rows, and label those, which might not find them."""
        if numbers := [number for _, number in heapq.nlargest(len(empty), far)]:
            rows, empty = self._space.rows.take(numbers), empty[: len(numbers)]
            centers[empty] = unit_rows(rows) if self._space.cosine else rows
            self.carried["labels"][numbers] = empty

    def assigner(self, centers: np.ndarray) -> Assigner:
        return _Walk(self._search(centers), self.carried["labels"])

    def inexact_labelling(self, centers: np.ndarray, rows: Rows) -> Labelling:
        search, labels = self._search(centers), self.carried["labels"] if rows is self._space.rows else None
        checked = rows.take(numbers := spread_numbers(rows, _CHECKED_ROWS))
        found = search.assign(checked, None if labels is None else labels[numbers])[1]
        seen = unit_rows(checked) if search.cosine else checked
        nearest = nearest_rows(Rows(centers), seen, 1).squared[:, 0]
        is_nearest = np.isclose(found, nearest, rtol=1e-9, atol=1e-28 if search.cosine else 0)
        spans = None if labels is None else (self._space.passes.source, self._space.passes.beside)
        return Labelling(_Walk(search, labels), search.runner_up, float(is_nearest.mean()), spans)
