"""A plane on which vectors are drawn as points."""

from dataclasses import dataclass

import numpy as np

from distfrag._runtime.limits import single_threaded_blas
from distfrag._views.report.entries import spread
from distfrag._views.results import Results

_FITTED_CHUNKS, _FITTED_VALUES = 4, 2_000_000


@dataclass(frozen=True)
class Plane:
    """The two directions in which the vectors vary most. Under the cosine metric they have length one."""

    mean: np.ndarray
    axes: np.ndarray
    unit: bool

    @classmethod
    def of(cls, results: Results) -> "Plane | None":
        """Fit it to a few chunks of the rows. Histograms are not on the scale of their centres: no plane."""
        settings = results["kmeans"].settings if "kmeans" in results else {}
        if results.rows is None or settings.get("loss") == "kl":
            return None
        source, unit = results.rows, settings.get("metric") == "cosine"
        step = -(-_FITTED_CHUNKS * source.block_rows * source.n_values // _FITTED_VALUES)
        chunks = [source.read(index)[::step] for index in spread(_FITTED_CHUNKS, source.n_blocks)]
        rows = _scaled(np.concatenate(chunks), unit)
        mean, axes = rows.mean(axis=0), np.zeros((2, rows.shape[1]))
        with single_threaded_blas:
            from sklearn.utils.extmath import randomized_svd  # It takes a second, which few reports need.

            _, lengths, found = randomized_svd(rows - mean, 2, random_state=0)
        axes[: len(found)] = found * np.sqrt(len(rows)) / (lengths[0] or 1)
        return cls(mean, axes, unit)

    def __call__(self, vector: np.ndarray) -> list[float]:
        """Return a vector's place, in standard deviations along the first direction."""
        offset = _scaled(vector.reshape(1, -1), self.unit) - self.mean
        return list((self.axes * offset).sum(axis=1).round(3).tolist())


def _scaled(rows: np.ndarray, unit: bool) -> np.ndarray:
    rows = rows.astype(np.float64)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-300) if unit else rows
