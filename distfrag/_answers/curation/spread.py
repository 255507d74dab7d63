"""`duplicates` without a distance: how far rows are from their nearest, and whether there is a gap."""

from typing import IO

import numpy as np

from distfrag._answers.curation.options import DuplicatesOptions
from distfrag._answers.curation.store import match_columns
from distfrag._answers.search.sheet import pairs_sheet, row_names
from distfrag._data.arrays import sample_indices
from distfrag._data.rows.arrays import Rows
from distfrag._neighbours.queries import nearest_rows, plan_search
from distfrag._neighbours.reading import DirectedRows
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job
from distfrag._runtime.options import Summary
from distfrag._runtime.sources import Held
from distfrag._runtime.stores.file_destination import FileDestination
from distfrag._runtime.stores.store import Store
from distfrag._runtime.tables import SUFFIXES, write_table

_MOST_QUERIES, _MOST_QUERY_VALUES = 4000, 4 << 20
_NEIGHBOURS = 4  # Where every row has a copy, only the further neighbours show where the copies end.
_SHARES = (0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.25, 0.5, 0.9)
_PAIRS_AT_EACH = 4
_LEAST_RATIO, _LEAST_SURPRISE, _STEPS_ABOVE = 1.25, 25, 40


def find_gap(distances: np.ndarray) -> tuple[float, float] | None:
    """Return the widest range without a distance in it, if one is too wide to be chance.

    Where the number of distances below r grows as a power of r, the step between the logarithms of the
    i-th and the next, times i, has the same exponential law for every i. A gap is a step far above that.
    """
    values = np.unique(distances)
    with np.errstate(divide="ignore"):
        ratios = values[1:] / values[:-1]
    steps = np.log(ratios) * np.arange(1, len(values))
    gaps = [
        (float(values[i]), float(values[i + 1]))
        for i in np.flatnonzero(ratios[: -_STEPS_ABOVE // 4] >= _LEAST_RATIO)
        if steps[i] > _LEAST_SURPRISE * np.median(steps[i + 1 : i + 1 + _STEPS_ABOVE])
        and np.mean(distances > values[i]) >= 0.1
    ]
    return max(gaps, key=lambda gap: (gap[0] > 0, gap[1] - gap[0]), default=None)


def _verdict(gap: tuple[float, float] | None, nearest: np.ndarray) -> Summary:
    if gap is None:
        advice = (
            "there is no gap, so no distance parts copies from the rest; choose one by looking at the pairs"
        )
        return {"gap": None, "suggested_within": None, "advice": advice}
    if gap[0] == 0:
        advice = (
            f"{np.mean(nearest == 0):.1%} of the sample equals another row, and beyond those there is no gap"
        )
        return {"gap": list(gap), "suggested_within": 0.0, "advice": advice}
    within = float(f"{sum(gap) / 2:.2g}")
    advice = (
        f"{np.mean(nearest <= within):.1%} of the sample lies below a gap from {gap[0]:.3g} to {gap[1]:.3g}; "
        f"if those pairs are copies, cut at {within:g}"
    )
    return {"gap": list(gap), "suggested_within": within, "advice": advice}


class SpreadJob(Job):
    """Writes a sample of rows, each with its nearest: among the others, or among those of `against`."""

    destination: FileDestination

    def __init__(
        self, options: DuplicatesOptions, rows: Rows, against: Rows | None, metric: str, reads: list[Store]
    ) -> None:
        self._rows, self._others, self._metric = rows, against or rows, metric
        self._m = min(_NEIGHBOURS + (against is None), self._others.n_rows)
        self._size = min(_MOST_QUERIES, max(16, _MOST_QUERY_VALUES // rows.n_values))
        if against is None and rows.n_rows < 2:
            raise InputError(f"{rows} has a single row, so there are no distances to show")
        self.destination = FileDestination(
            options.output, [*SUFFIXES, ".html"], overwrite=options.overwrite, reads=reads
        )

    def plan(self) -> None:
        plan_search(self._others, min(self._size, self._rows.n_rows), self._m)

    def _search(self, sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cosine = self._metric == "cosine"
        rows, others = (DirectedRows(each) if cosine else each for each in (self._rows, self._others))
        matches, squared = nearest_rows(others, rows.take(sample), self._m, cosine=cosine)
        if self._others is self._rows:  # A row with many equals may not be among its own nearest.
            places = np.argsort(matches == sample[:, None], axis=1, kind="stable")[:, :-1]
            matches, squared = (np.take_along_axis(each, places, axis=1) for each in (matches, squared))
        return matches[:, 0], np.sqrt(np.where(cosine & (squared < 1e-24), 0, squared))

    def work(self, output: IO[bytes]) -> Summary:
        rows, others = self._rows, self._others
        sample = sample_indices(rows.n_rows, self._size, np.random.default_rng([0, 15]))
        matches, distances = self._search(sample)
        order = np.argsort(distances[:, 0], kind="stable")
        sample, matches, nearest = sample[order], matches[order], distances[order, 0]
        verdict = _verdict(gap := find_gap(distances), nearest)
        at = (np.array(_SHARES) * len(sample)).astype(int)
        if gap is not None:
            at = np.r_[at, np.searchsorted(nearest, gap[1]) + np.array([-1, 0])]
        at = np.unique(at.clip(0, len(sample) - 1))
        if self.destination.suffix == ".html":
            shown = np.unique((at[:, None] + np.arange(_PAIRS_AT_EACH)).clip(0, len(sample) - 1))
            about = f"Some rows, each beside its nearest. By {self._metric} distance, {verdict['advice']}."
            output.write(
                pairs_sheet(rows, sample[shown], others, matches[shown, None], nearest[shown, None], about)
            )
        else:
            columns = {"patch": sample, **rows.origins.take(sample), "distance": nearest, "match": matches}
            write_table(
                Held([columns | match_columns(others.origins, matches)], 1, 1),
                output,
                self.destination.suffix,
            )
        lines = zip(
            at.tolist(),
            row_names(rows.origins, sample[at]),
            row_names(others.origins, matches[at]),
            strict=True,
        )
        table = [
            {
                "share_as_near": float(np.mean(nearest <= nearest[i])),
                "distance": float(nearest[i]),
                "row": own,
                "nearest": other,
            }
            for i, own, other in lines
        ]
        return {
            "path": str(self.destination),
            "n_patches": rows.n_rows,
            "sample": len(sample),
            "metric": self._metric,
            "table": table,
            **verdict,
        }
