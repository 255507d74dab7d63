"""The jobs of `kmeans`, which resumes step by step, and of `apply` with centres."""

import dataclasses
import functools
import logging

import numpy as np

from distfrag._data.rows.arrays import Outline, Rows
from distfrag._data.rows.checks import naming_zero_vectors, require_made_alike
from distfrag._data.rows.opening import open_rows, open_rows_like
from distfrag._data.rows.relatives import made_from
from distfrag._data.rows.whitening import Whitening, plan_whitening
from distfrag._methods.kmeans.learn import UNRECORDED, Learner
from distfrag._methods.kmeans.learners import LEARNERS
from distfrag._methods.kmeans.model import Model
from distfrag._methods.kmeans.options import KMeansOptions
from distfrag._methods.kmeans.store import KIND, label_sink, write_ranking
from distfrag._runtime.cache import job_cache
from distfrag._runtime.cards import wants_card
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.options import ApplyOptions, Summary
from distfrag._runtime.parameters import is_word, one_of, seed_from
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store, open_store
from distfrag._runtime.stores.store_destination import StoreDestination

WHITENED = "whitened"
_FAR_WORSE = 10
_ERRORS = ("mse", "divergence")

_log = logging.getLogger("distfrag")


def _start_from(start: Store, options: KMeansOptions) -> dict[str, object]:
    centers = start["centers"].read()
    if options.n_clusters not in (None, len(centers)):
        raise InputError(
            f"{start} has {len(centers)} centres, not {options.n_clusters}; leave out `n_clusters`"
        )
    if (start.settings["loss"] == "kl") != (options.loss == "kl"):
        raise InputError(
            f"{start} was fitted with `loss={start.settings['loss']!r}`, whose centres are of another "
            "kind; use that"
        )
    if options.encoder not in (None, encoder := start.settings.get("encoder", "pixels")):
        raise InputError(f"{start} was fitted with `encoder={encoder!r}`; leave out `encoder`")
    metric = options.metric or start.settings.get("metric") or "euclidean"
    return {"n_clusters": len(centers), "init": centers.reshape(len(centers), -1), "metric": metric}


def _fitting_rows(saved: Store, model: Model, patches: Rows) -> Rows:
    """Return `patches` as the model takes them, if they are like those that a stored model was fitted on."""
    require_made_alike(saved, patches)
    rows, fitted = model.rows(patches), np.dtype(model.dtype)
    if model.loss != "kl" and fitted != rows.dtype and "f" not in (fitted.kind, rows.dtype.kind):
        raise InputError(f"the model is for {fitted} pixels, not {rows.dtype}; ingest with the same `depth`")
    return rows


def make_learner(options: KMeansOptions) -> Learner:
    """Return the learner for a command's options, of which None means the default."""
    given = {name: value for name, value in options.recorded().items() if value is not None}
    if (
        one_of("encoder", given.pop("encoder", "pixels"), ("pixels", WHITENED)) == WHITENED
        and options.loss == "kl"
    ):
        raise InputError("whitened patches are no histograms; leave out `encoder`, or use another `loss`")
    if options.init is not None:
        given |= _start_from(open_store(options.init, KIND), options)
    if "n_clusters" not in given:
        raise InputError("give `n_clusters`, or a model to start from with `init`")
    given = {name: value for name, value in given.items() if not is_word(value, UNRECORDED.get(name))}
    learner = LEARNERS[one_of("loss", given.pop("loss"), LEARNERS)]
    for name in given.keys() - {field.name for field in dataclasses.fields(learner)}:
        raise InputError(f"`{name}` does not apply to `loss={options.loss!r}`; leave it out")
    return learner(**given | {"seed": seed_from(options.seed)})


def plan_clusters(learner: Learner, rows: Rows, is_whitened: bool) -> MemoryPlan:
    if is_whitened:
        plan_whitening(rows)
        rows = Rows(Outline((rows.n_rows, *rows.patch_shape), np.float32), block_rows=rows.block_rows)
    return learner.plan(rows)


class KMeansJob(Job):
    destination: StoreDestination

    def __init__(self, options: KMeansOptions) -> None:
        self._learner = make_learner(options)
        self._resumed_from: int | None = None
        self._whitening: Whitening | None = None
        patches = open_rows(options.input, options.size, options.stride)
        self._rows = self._learner.geometry.rows(patches)
        inputs, reads = {"patches": patches.fingerprint}, list(patches.stores)
        if wants_card():  # Its sums are rounded otherwise, so neither device goes on from the other's steps.
            inputs["device"] = "cuda"
        if options.init is not None:
            start = open_store(options.init, KIND)
            _fitting_rows(start, model := Model.read(start), patches)
            self._whitening = model.whitening
            inputs["init"] = start.fingerprint
            reads.append(start)
        self._is_whitened = options.encoder == WHITENED or self._whitening is not None
        self.destination = StoreDestination(
            options.output,
            KIND,
            settings={**self._learner.settings, **({"encoder": WHITENED} if self._is_whitened else {})},
            inputs=inputs,
            overwrite=options.overwrite,
            reads=reads,
        )

    def plan(self) -> None:
        plan_clusters(self._learner, self._rows, self._is_whitened)

    def work(self, output: Output) -> Summary:
        if not self._is_whitened:
            return self._cluster(self._rows, output)
        self._whitening = self._whitening or Whitening.of_sample(self._rows, self._learner.seed)
        # A third as much again as k-means may cache, which the plan's spare memory still holds.
        with job_cache(plan_clusters(self._learner, self._rows, True).cache_bytes // 3) as cache:
            return self._cluster(self._whitening.rows(self._rows, cache), output)

    def _cluster(self, rows: Rows, output: Output) -> Summary:
        learner = self._learner
        with naming_zero_vectors(rows, output):
            fit = learner.fit(
                rows, None, output, functools.partial(label_sink, rows, output, learner.geometry)
            )
        for warning in filter(None, (fit.empty_clusters, fit.ignored_rows)):
            _log.warning("%s", warning)
        model, tally, self._resumed_from = fit.model, fit.tally, fit.resumed_from
        write_ranking(model.held_out(fit.runner_up), rows, output)
        dataclasses.replace(model, whitening=self._whitening).write(output)
        sampling = {"sample": min(learner.sample or rows.n_rows, rows.n_rows), "init_size": model.init_size}
        measured = {} if model.nearest_share is None else {"nearest_share": model.nearest_share}
        return model.summary(tally) | measured | sampling | made_from(rows, self.destination.place)

    def conclude(self, summary: Summary) -> Summary:
        steps = summary["n_iter"] if self._resumed_from is None else self._resumed_from
        return {**summary, "resumed_from_step": steps}


class ApplyJob(Job):
    """Label a patch store with saved centres."""

    destination: StoreDestination

    def __init__(self, options: ApplyOptions) -> None:
        saved = open_store(options.model, KIND)
        patches = open_rows_like(saved, saved["centers"].shape[1:], options.input, options.stride)
        self._saved, self._model = saved, Model.read(saved)
        self._rows = _fitting_rows(saved, self._model, patches)
        self.destination = StoreDestination.applying(
            options, saved, {"patches": patches.fingerprint}, patches.stores
        )

    def work(self, output: Output) -> Summary:
        model, rows = self._model, self._rows
        with naming_zero_vectors(rows, output):
            tally = model.tally(rows, sink=label_sink(rows, output, model.geometry, model.centers))
        fitted_loss, loss = model.inertia / model.n_rows, tally.loss / rows.n_rows
        if 0 < _FAR_WORSE * fitted_loss < loss:
            _log.warning(
                "these patches fit the centres %.0f times worse than the model's own did; "
                "check that they were ingested with the same `log` and `depth`",
                loss / fitted_loss,
            )
        write_ranking(model.held_out(), rows, output)
        dataclasses.replace(model, sizes=tally.sizes).write(output)
        summary: Summary = {}
        for name, value in model.summary(tally).items():
            summary[name] = value
            if name in _ERRORS:  # A model that was itself applied has passed its training error on.
                fitted = self._saved.summary
                summary[f"training_{name}"] = fitted.get(f"training_{name}", fitted.get(name))
        return summary | made_from(rows, self.destination.place)
