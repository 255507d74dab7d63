"""The loop that all k-means share: restarts, steps, and checkpoints."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._methods.kmeans.held_out import RunnerUp
from distfrag._neighbours.basis import OVERFLOW
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.progress import Progress
from distfrag._runtime.stores.output import Output

Assigner: TypeAlias = Callable[[Block], tuple[np.ndarray, np.ndarray]]  # Gives int32 labels and losses.

_MOST_MOMENTUM = 0.8
_STALL_STEPS = 5
_CARRIED = "carried_"

_log = logging.getLogger("distfrag")


class Step(NamedTuple):
    centers: np.ndarray
    criterion: float  # Of the centres that went in.
    converged: bool
    has_empty: bool = False  # Some cluster had no rows.


class Labelling(NamedTuple):
    """How a fit labels its rows, how it ranks them, and the share of those labels that are the nearest."""

    assign: Assigner
    runner_up: RunnerUp
    nearest_share: float | None = None  # None if all are.
    spans: tuple[Source, Source | None] | None = None  # See `Descent`.


class Descent(ABC):
    """One loss on one set of rows.

    `scale` is the width of a robust loss. If it is None, the first `seed` may set it; it then stays
    for all restarts, so that they compare. A resume restores only it, the centres and the arrays that
    are `carried` from step to step, so a step's result may depend on nothing else.

    A descent that sets `least_gain` can be hastened: see `Run.hasten`.
    """

    scale: float | None = None
    least_gain: float | None = None
    carried: Mapping[str, np.ndarray] = {}
    checkpoint_seconds = 0.0  # The least time between two, where a step takes less than saving it.
    spans: tuple[Source, Source | None] | None = None  # Of rows and weights, if its `assigner` takes those.

    @abstractmethod
    def seed(self, rng: np.random.Generator) -> np.ndarray:
        """Return float64 starting centres (k, d)."""

    @abstractmethod
    def step(self, centers: np.ndarray) -> Step:
        """Assign every row and return the new centres."""

    @abstractmethod
    def assigner(self, centers: np.ndarray) -> Assigner:
        """Return a picklable function of a block of these rows."""

    def inexact_labelling(self, centers: np.ndarray, rows: Rows) -> Labelling | None:
        """Return how to label these rows, or those that they are a sample of, if not by the exact search."""
        return None

    def ahead(self, centers: np.ndarray, previous: np.ndarray, momentum: float) -> np.ndarray:
        """Return the centres moved on by `momentum` times their last change, as far as centres may go."""
        return (centers - previous) * momentum + centers

    def take_in(self, values: np.ndarray) -> np.ndarray:
        """Return centres as steps take them. On a card they are tensors, and not arrays."""
        return values

    def hand_out(self, values: np.ndarray) -> np.ndarray:
        return values


@dataclass
class Run:
    """One start's progress. `history` has the criterion before each step."""

    centers: np.ndarray
    history: list[float] = field(default_factory=list)
    converged: bool = False
    criterion: float = math.inf
    previous: np.ndarray = field(default_factory=lambda: np.empty(0))  # The centres before the last step.
    streak: int = 0  # The steps since momentum last failed.

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return {prefix + name: np.asarray(value) for name, value in vars(self).items()}

    def converted(self, convert: Callable[[np.ndarray], np.ndarray]) -> "Run":
        previous = convert(self.previous) if len(self.previous) else self.previous
        return replace(self, centers=convert(self.centers), previous=previous)

    @classmethod
    def restore(cls, saved: dict[str, np.ndarray], prefix: str) -> "Run | None":
        if prefix + "centers" not in saved:
            return None
        history, converged, criterion = (
            saved[prefix + name].tolist() for name in ("history", "converged", "criterion")
        )
        previous, streak = saved[prefix + "previous"], int(saved[prefix + "streak"])
        return cls(saved[prefix + "centers"], history, converged, criterion, previous, streak)

    def _take(self, step: Step) -> None:
        if not math.isfinite(step.criterion):
            raise InputError(OVERFLOW)
        self.centers, self.converged = step.centers, step.converged
        self.history.append(step.criterion)

    def advance(self, descent: Descent) -> None:
        self._take(descent.step(self.centers))

    def hasten(self, descent: Descent) -> None:
        """Take a step from ahead of the centres (Nesterov's momentum), unless the criterion is higher there.

        The run also ends when its last few steps together have gained under `least_gain` of the criterion.
        """
        step = None
        if self.streak > 1:  # The first step only corrects the start, so its direction is no guide.
            momentum = min(_MOST_MOMENTUM, 1 - 1 / self.streak)
            step = descent.step(descent.ahead(self.centers, self.previous, momentum))
        if step is not None and (step.has_empty or not step.criterion <= self.history[-1]):
            step, self.streak = None, 0
        step = step or descent.step(self.centers)
        self.previous = self.centers
        self.streak = 0 if step.has_empty else self.streak + 1
        self._take(step)
        if descent.least_gain and len(self.history) > _STALL_STEPS:
            gain = self.history[-1 - _STALL_STEPS] - step.criterion
            self.converged |= gain < descent.least_gain * step.criterion


def descend(
    descent: Descent, n_init: int, max_iter: int, seed: int, output: Output | None, *, hasten: bool = False
) -> tuple[Run, int]:
    """Return the best of `n_init` runs, and the number of steps that `output` had already saved."""
    saved = (output.load_checkpoint("descent") if output is not None else None) or {}
    best, run = Run.restore(saved, "best_"), Run.restore(saved, "run_")
    first, resumed_from = (int(saved.get(name, 0)) for name in ("start", "steps"))
    steps, saved_at = resumed_from, -math.inf
    advance = Run.hasten if hasten and descent.least_gain is not None else Run.advance
    if "scale" in saved:
        descent.scale = float(saved["scale"])
    if saved:
        descent.carried = {name[len(_CARRIED) :]: saved[name] for name in saved if name.startswith(_CARRIED)}
        _log.info("k-means resumes after step %d", steps)

    def save(start: int, run: Run) -> None:
        nonlocal saved_at
        if output is not None and time.monotonic() - saved_at >= descent.checkpoint_seconds:
            scale = {} if descent.scale is None else {"scale": descent.scale}
            earlier = {} if best is None else best.arrays("best_")
            carried = {_CARRIED + name: values for name, values in descent.carried.items()}
            arrays = scale | earlier | carried | run.converted(descent.hand_out).arrays("run_")
            output.save_checkpoint("descent", start=start, steps=steps, **arrays)
            saved_at = time.monotonic()

    for start in range(first, n_init):
        if run is None:
            run = Run(descent.take_in(descent.seed(np.random.default_rng([seed, 1, start]))))
            save(start, run)
        else:
            run = run.converted(descent.take_in)
        with Progress(
            "k-means" if n_init == 1 else f"k-means, start {start + 1}", max_iter, "steps"
        ) as progress:
            progress.advance(len(run.history))
            while len(run.history) < max_iter and not run.converged:
                advance(run, descent)
                steps += 1
                save(start, run)
                progress.advance(note=f"criterion {run.history[-1]:.6g}")
        if n_init > 1:
            run.criterion = descent.step(run.centers).criterion
        run.previous, run.streak = np.empty(0), 0
        # Starts that differ by rounding alone are one solution, and the first of them stands.
        if best is None or run.criterion < best.criterion * (1 - 1e-12):
            best = run.converted(descent.hand_out)
        run = None
    assert best is not None
    return best, resumed_from
