"""A fit, from checked settings to a `Model`. Estimators and jobs share it, and each loss has a subclass."""

import contextlib
import functools
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from distfrag._data.arrays import unwrap
from distfrag._data.rows.arrays import Rows
from distfrag._methods.kmeans.descent import Descent, Labelling, descend
from distfrag._methods.kmeans.geometry import Geometry, geometry_of
from distfrag._methods.kmeans.held_out import RunnerUp
from distfrag._methods.kmeans.labelling import Sink, Tally, TallyBlock, assign_data, tally_rows
from distfrag._methods.kmeans.model import Model
from distfrag._methods.kmeans.weights import Sample, as_weights, draw_sample
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import single_threaded_blas
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.parameters import is_word, one_of, real_number, whole_number
from distfrag._runtime.passes.threads import kept_threads
from distfrag._runtime.stores.output import Output

UNRECORDED = {"metric": "euclidean", "algorithm": "exact"}  # Older stores lack them, as does the kl loss.
_MANY_IGNORED = 0.1

_log = logging.getLogger("distfrag")


class Fit(NamedTuple):
    model: Model
    tally: Tally
    resumed_from: int  # The steps that the output had saved already.
    runner_up: RunnerUp

    @property
    def empty_clusters(self) -> str:
        """A warning, or nothing."""
        found, k = np.count_nonzero(self.model.sizes), len(self.model.sizes)
        is_graph = self.model.nearest_share is not None
        cause = (
            "the graph's steps can leave some empty" if is_graph else "the data may hold few distinct ones"
        )
        return f"only {found} of {k} clusters have rows; {cause}" * int(found < k)

    @property
    def ignored_rows(self) -> str:
        """A warning, or nothing."""
        if self.model.ignored_share <= _MANY_IGNORED:
            return ""
        return (
            f"the fit ignored {self.model.ignored_share:.0%} of the rows as outliers; if they are not, "
            f"raise `{'tau' if self.model.loss == 'kl' else 'sigma'}` from {self.model.scale:.3g}"
        )


@dataclass(frozen=True, kw_only=True)
class Learner(ABC):
    """The estimators' docstrings say what each setting means."""

    loss: ClassVar[str]  # As `kmeans --loss` names it.
    inits: ClassVar[tuple[str, ...]]

    n_clusters: int
    init: str | ArrayLike
    n_init: int | str = "auto"
    max_iter: int = 300
    tol: float = 1e-4
    init_size: int | str = "auto"
    sample: int | None = None
    seed: int

    def __post_init__(self) -> None:
        k = whole_number("n_clusters", self.n_clusters)
        whole_number("max_iter", self.max_iter)
        real_number("tol", self.tol)
        if isinstance(self.init, str):
            one_of("init", self.init, self.inits)
        elif callable(self.init):
            raise InputError("`init` cannot be a function; call it, and give the centres that it returns")
        else:  # Copied once, since that can take as long as a step.
            object.__setattr__(self, "init", np.array(unwrap(self.init, "init"), np.float64, order="C"))
            if not np.isfinite(self.init).all():
                raise InputError("init contains NaN or infinity; give finite centres")
        for name, least, default in (("n_init", 1, "auto"), ("init_size", k, "auto"), ("sample", k, None)):
            if not is_word(getattr(self, name), default):
                whole_number(name, getattr(self, name), least)

    @abstractmethod
    def _descent(
        self, rows: Rows, weights: Rows | None, plan: MemoryPlan
    ) -> contextlib.AbstractContextManager[Descent]:
        """Return the descent on these rows. It seeds from `_given_centers`, or `_seeding_rows`."""

    @abstractmethod
    def _auto_init_size(self, rows: Rows) -> int:
        """Return the size of the seeding sample for `init_size="auto"`."""

    @abstractmethod
    def _plan(self, rows: Rows) -> MemoryPlan: ...

    @property
    def _is_seeded(self) -> bool:
        """Whether the start is our own. From given centres, the steps are the published ones."""
        return isinstance(self.init, str)

    @property
    def settings(self) -> dict[str, Any]:
        """What a store records."""
        settings = {"loss": self.loss, **vars(self), "init": self.init if self._is_seeded else "given"}
        return {name: value for name, value in settings.items() if (name, value) not in UNRECORDED.items()}

    @property
    def geometry(self) -> Geometry:
        return geometry_of(self.settings)

    def _init_array(self, rows: Rows) -> np.ndarray | None:
        if self._is_seeded:
            return None
        centers, shape = np.asarray(self.init), (self.n_clusters, rows.n_values)
        if centers.shape not in (shape, (self.n_clusters, *rows.patch_shape)):
            raise InputError(f"init has shape {centers.shape}; give one centre for each cluster, as {shape}")
        return centers.reshape(shape)

    def _given_centers(self, rows: Rows) -> np.ndarray | None:
        return None if (given := self._init_array(rows)) is None else self.geometry.as_centers(given)

    def _seeding_size(self, rows: Rows) -> int:
        return min(
            rows.n_rows, self._auto_init_size(rows) if self.init_size == "auto" else int(self.init_size)
        )

    def _seeding_rows(self, rows: Rows, weights: Rows | None, rng: np.random.Generator) -> Sample:
        size = self._seeding_size(rows)
        if size < rows.n_rows:
            _log.info("k-means seeds on a sample of %s of %s rows", f"{size:,}", f"{rows.n_rows:,}")
        return draw_sample(rows, weights, size, rng)

    def plan(self, rows: Rows) -> MemoryPlan:
        """Refuse a fit that cannot work, before anything is read or written."""
        self._given_centers(rows)
        if self.n_clusters > rows.n_rows:
            raise InputError(
                f"{self.n_clusters} clusters need at least as many rows, but n_samples={rows.n_rows}; "
                "lower `n_clusters` or cut more patches"
            )
        return self._plan(rows)

    def _fitted_part(self, rows: Rows, weights: Rows | None) -> tuple[Rows, Rows | None]:
        if self.sample is None or self.sample >= rows.n_rows:
            return rows, weights
        _log.info("k-means fits a sample of %s of %s rows", f"{self.sample:,}", f"{rows.n_rows:,}")
        drawn, drawn_weights = draw_sample(rows, weights, self.sample, np.random.default_rng([self.seed, 0]))
        part = self.geometry.rows(
            drawn if len(rows.patch_shape) == 1 else drawn.reshape(-1, *rows.patch_shape)
        )
        return part, as_weights(drawn_weights, part)

    def _exactly(self, descent: Descent, centers: np.ndarray, has_all_rows: bool) -> Labelling:
        runner_up = self.geometry.runner_up(centers)
        if has_all_rows:
            return Labelling(descent.assigner(centers), runner_up, spans=descent.spans)
        return Labelling(functools.partial(assign_data, self.geometry.labeller(centers)), runner_up)

    def fit(
        self,
        rows: Rows,
        weights: Rows | None = None,
        output: Output | None = None,
        make_sink: Callable[[np.ndarray], Sink] | None = None,
    ) -> Fit:
        """Fit rows of `geometry`, resuming from `output`, and label them into `make_sink(centers)`."""
        plan, (used, used_weights) = self.plan(rows), self._fitted_part(rows, weights)
        n_init = int(self.n_init) if self._is_seeded and self.n_init != "auto" else 1
        with single_threaded_blas, kept_threads(), self._descent(used, used_weights, plan) as descent:
            run, resumed_from = descend(
                descent, n_init, self.max_iter, self.seed, output, hasten=self._is_seeded
            )
            labelling = descent.inexact_labelling(run.centers, rows)
            labelling = labelling or self._exactly(descent, run.centers, used is rows)
            width = None if descent.scale is None else self.geometry.width(descent.scale)
            sink = None if make_sink is None else make_sink(run.centers)
            work = TallyBlock(labelling.assign, self.n_clusters, width, rows.in_memory, sink)
            tally = tally_rows(*labelling.spans or (rows, weights), work)
        model = Model(
            settings=self.settings,
            centers=run.centers,
            patch_shape=rows.patch_shape,
            sizes=tally.sizes,
            history=np.array(run.history),
            init=self._init_array(rows),
            influential=tally.pulls.influential(rows.n_rows, tally.risk / tally.weight),
            scale=descent.scale,
            converged=run.converged,
            seed=self.seed,
            init_size=self._seeding_size(used),
            n_rows=rows.n_rows,
            dtype=rows.dtype.name,
            is_weighted=weights is not None,
            inertia=tally.loss,
            risk=tally.risk / tally.weight,
            largest_loss=tally.largest,
            ignored_share=tally.ignored_share,
            nearest_share=labelling.nearest_share,
        )
        return Fit(model, tally, resumed_from, labelling.runner_up)
