"""Steps whose spans are all in this process's cache. They give the bits of the pass that they stand for.

Threads take turns at the interpreter, so the Python round each span would bound what more cores can give.
"""

import functools
from collections.abc import Callable

import numpy as np

from distfrag._methods.kmeans.kernels import resident
from distfrag._methods.kmeans.kernels.cluster_sums import Recentering
from distfrag._methods.kmeans.kernels.shifted_sums import ShiftedSums
from distfrag._methods.kmeans.kernels.step_sums import Sums
from distfrag._methods.kmeans.workspace import SMALL_SUMS, Workspace
from distfrag._neighbours.blocks import BlockSearch, Searched
from distfrag._neighbours.distances import NO_FINE_CENTERS
from distfrag._neighbours.kernels import following
from distfrag._neighbours.kernels.fine import FineCenters
from distfrag._neighbours.reading import NO_FACTORS
from distfrag._neighbours.search import Following
from distfrag._runtime.kernels.buffers import aligned_zeros
from distfrag._runtime.kernels.jit import typed_by
from distfrag._runtime.passes import add_each
from distfrag._runtime.passes.threads import fold_turns, in_turns

_FEWEST_SPANS = 16  # Fewer would not repay compiling these kernels.
_SPLIT_RUNS = 6
_CALL_WORK = 1 << 37  # Rows times centres times values, in a call that Ctrl-C cannot interrupt.


class ResidentSteps:
    """Its steps return None where the pass must be made after all."""

    def __init__(self, space: Workspace) -> None:
        self._space, self._passes = space, space.passes
        self._searched: list[Searched] = []

    def _list_spans(self, finder: BlockSearch) -> None:
        source, weights = self._passes.source, self._passes.beside
        if source.n_blocks < _FEWEST_SPANS or not (kept := finder.all_kept(source)):
            return
        if weights is None:
            each = [NO_FACTORS] * len(kept)
        elif weights.in_memory and self._space.cache.put("weights", None, 8 * weights.n_rows):
            each = [weights.read(index)[:, 0].astype(np.float64) for index in range(len(kept))]
        else:
            return
        first, *others = (
            following.Span(rows, searched.tracked.state, own)
            for (rows, searched), own in zip(kept, each, strict=True)
        )
        self._spans, self._searched = following.listed(first), [searched for _, searched in kept]
        for span in others:
            following.append(self._spans, span)

    def _following(self, finder: BlockSearch) -> Following | None:
        if not self._searched:
            self._list_spans(finder)
        return finder.following(self._searched) if self._searched else None

    def _call(
        self, kernel: Callable[..., None], turns: np.ndarray, most: int, step: Following, *rest: object
    ) -> None:
        search = step.route.arguments(step.drift, self._passes.source.block_rows)
        types = type(step.route), step.route.types, self._space.rows.dtype
        typed_by(types, kernel, turns, most, search, self._spans, *rest)

    def _turns_a_call(self, k: int, n_turns: int) -> int:
        rows = self._space.rows
        return _CALL_WORK * n_turns // (rows.n_rows * rows.n_values * max(k, 64)) + 1

    def moves(self, finder: BlockSearch, scale: float) -> Sums | None:
        """Return by how much the whole sums change."""
        if (step := self._following(finder)) is None:
            return None
        (k, d), count = finder.search.centers.shape, len(self._searched)
        most = self._turns_a_call(k, count)

        def move(total: Sums | None, turns: np.ndarray) -> Sums:
            total = total or Sums(aligned_zeros((k, d), np.int64), np.zeros(k, np.int64))
            self._call(resident.move_spans, turns, most, step, scale, total)
            return total

        totals = fold_turns(move, count, self._space.plan.threads)
        return functools.reduce(lambda a, b: Sums(*add_each(a, b)), totals)

    def sums(
        self, finder: BlockSearch, width: float, fine: Callable[[], FineCenters] | None = None
    ) -> tuple[ShiftedSums, Recentering] | None:
        """Return the robust sums or, for an infinite width, the plain ones, and the centres that follow."""
        k, d = (centers := finder.search.centers).shape
        if centers.size > SMALL_SUMS or (step := self._following(finder)) is None:
            return None
        runs = self._passes.runs(self._space.least_run(k))
        firsts = np.array([*(run.blocks[0] for run in runs), len(self._searched)])
        nodes = [run.node for run in runs]
        tree = resident.new_tree(firsts, np.array(nodes), max(nodes) + 1)
        n_turns = len(runs) + min(_SPLIT_RUNS, len(runs) // 3)
        most, out = self._turns_a_call(k, n_turns), Recentering.empty(k, d)
        arguments = centers, fine() if fine else NO_FINE_CENTERS, width, tree

        def add(_: None, turns: np.ndarray) -> None:
            self._call(resident.sum_runs, turns, most, step, *arguments)

        def finish(turns: np.ndarray) -> ShiftedSums:
            return typed_by(None, resident.finish, turns, tree.totals, centers, self._space.basis.origin, out)

        fold_turns(add, n_turns, self._space.plan.threads)
        return in_turns(finish, -(-k // resident.BAND), resident.BAND * d * len(runs).bit_length())[0], out
