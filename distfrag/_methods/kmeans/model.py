"""A fitted k-means, and its form on disk."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._data.rows.store import patch_dims
from distfrag._data.rows.whitening import Whitening
from distfrag._methods.kmeans.geometry import Geometry, geometry_of
from distfrag._methods.kmeans.held_out import HeldOut, Influential, RunnerUp
from distfrag._methods.kmeans.labelling import Labeller, Sink, Tally, TallyBlock, assign_data, tally_rows
from distfrag._runtime.errors import InputError
from distfrag._runtime.options import Summary
from distfrag._runtime.stores.models import Array, DiskForm, FittedModel
from distfrag._runtime.stores.store import Store

_INFLUENTIAL = ("influential_label", "influential_loss", "influential_share")
_NOTED = {  # The name in the store's note "model", and the field.
    "feature_names": "feature_names",
    "seed": "seed",
    "init_size": "init_size",
    "n_rows": "n_rows",
    "dtype": "dtype",
    "weighted": "is_weighted",
    "scale": "scale",
    "converged": "converged",
    "inertia": "inertia",
    "risk": "risk",
    "largest_loss": "largest_loss",
    "ignored_share": "ignored_share",
    "nearest_share": "nearest_share",
}


def _shape_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


@dataclass(frozen=True)
class Model(FittedModel):
    settings: Mapping[str, Any]  # As `Learner.settings` gives them.
    centers: np.ndarray  # (k, d) float64
    patch_shape: tuple[int, ...]
    sizes: np.ndarray  # The rows of each cluster.
    history: np.ndarray  # The criterion before each step.
    init: np.ndarray | None  # The starting centres, if they were given.
    influential: Influential
    scale: float | None  # Sigma or tau, for a robust loss.
    converged: bool
    seed: int
    init_size: int
    # Of the fitted rows:
    n_rows: int
    dtype: str
    is_weighted: bool
    inertia: float  # The sum of their losses.
    risk: float  # The mean of their bounded losses.
    largest_loss: float
    ignored_share: float
    nearest_share: float | None  # Of their labels, measured on a sample. None if all are the nearest.
    feature_names: list[str] | None = None
    whitening: Whitening | None = None  # What patches go through before they are compared with the centres.

    def disk_form(self) -> DiskForm:
        dims, shape = ("cluster", *patch_dims(self.patch_shape)), (-1, *self.patch_shape)
        arrays = {
            "centers": Array(self.centers.reshape(shape), dims),
            "cluster_size": Array(self.sizes, ("cluster",)),
            "history": Array(self.history, ("step",)),
        }
        if self.init is not None:
            arrays["init"] = Array(self.init.reshape(shape), dims)
        if len(self.influential.labels):
            for name, values in zip(_INFLUENTIAL, self.influential, strict=True):
                arrays[name] = Array(values, ("influential",))
        notes = {name: getattr(self, field) for name, field in _NOTED.items()}
        if (whitening := self.whitening) is not None:
            arrays["shapes"] = Array(whitening.shapes(self.centers).reshape(shape), dims)
            arrays["whitening_mean"] = Array(whitening.mean, ("pixel",))
            arrays["whitening"] = Array(whitening.matrix, ("pixel", "whitened"))
            notes["whitening_floor"] = whitening.floor
        return DiskForm({"model": notes}, arrays)

    @classmethod
    def read(cls, store: Store) -> Self:
        """A fact that an older store lacks is None."""
        centers, has_influential = store["centers"].read(), _INFLUENTIAL[0] in store
        influential = (store[name].read() for name in _INFLUENTIAL) if has_influential else Influential.none()
        whitening = None
        if floor := store.notes["model"].get("whitening_floor"):
            whitening = Whitening(floor, store["whitening_mean"].read(), store["whitening"].read())
        return cls(
            settings=store.settings,
            centers=centers.reshape(len(centers), -1),
            patch_shape=centers.shape[1:],
            sizes=store["cluster_size"].read(),
            history=store["history"].read(),
            init=store["init"].read().reshape(len(centers), -1) if "init" in store else None,
            influential=Influential(*influential),
            whitening=whitening,
            **{field: store.notes["model"].get(name) for name, field in _NOTED.items()},
        )

    @property
    def loss(self) -> str:
        return str(self.settings["loss"])

    @property
    def geometry(self) -> Geometry:
        return geometry_of(self.settings)

    @property
    def width(self) -> float | None:
        """The w of a robust model's risk, w (1 - exp(-loss / w))."""
        return None if self.scale is None else self.geometry.width(self.scale)

    def labeller(self) -> Labeller:
        return self.geometry.labeller(self.centers)

    def held_out(self, runner_up: RunnerUp | None = None) -> HeldOut:
        runner_up = runner_up or self.geometry.runner_up(self.centers)
        return HeldOut(self.influential, self.risk, self.geometry.distance, runner_up)

    def rows(self, X: object, name: str = "the model") -> Rows:
        """Return X as rows, if they are like those that the model was fitted on."""
        rows, mine, n_values = self.geometry.rows(X), self.patch_shape, self.centers.shape[1]
        flat = 1 in (len(mine), len(rows.patch_shape))
        if flat and rows.n_values != n_values:
            raise InputError(
                f"X has {rows.n_values} features, but {name} is expecting {n_values} features "
                "as input; give rows like those it was fitted on"
            )
        if not flat and (rows.patch_shape[:2], rows.n_values) != (mine[:2], n_values):
            raise InputError(
                f"the model is for patches of {_shape_text(mine)}, not {_shape_text(rows.patch_shape)}; "
                "ingest with the same `size` and `channels`"
            )
        return rows if self.whitening is None else self.whitening.rows(rows)

    def tally(self, rows: Rows, weights: Rows | None = None, sink: Sink | None = None) -> Tally:
        assign = functools.partial(assign_data, self.labeller())
        return tally_rows(rows, weights, TallyBlock(assign, len(self.centers), self.width, False, sink))

    def summary(self, tally: Tally | None = None) -> Summary:
        """Sum up the rows of a `tally` or, without one, those of the fit."""
        n_rows, loss, ignored = self.n_rows, self.inertia, self.ignored_share
        if tally is not None:
            n_rows, loss, ignored = int(tally.sizes.sum()), tally.loss, tally.ignored_share
        is_divergence = self.loss == "kl"
        squared_error = tally.squared_error if tally is not None else None if is_divergence else loss
        error = {} if squared_error is None else {"mse": squared_error / n_rows / self.centers.shape[1]}
        if is_divergence:
            error["divergence"] = loss / n_rows
        robustness = {"tau" if is_divergence else "sigma": self.scale, "ignored_share": ignored}
        return {
            "n_patches": n_rows,
            "n_clusters": len(self.centers),
            "loss": self.loss,
            "n_iter": len(self.history),
            "converged": self.converged,
            **error,
            **({} if self.scale is None else robustness),
        }
