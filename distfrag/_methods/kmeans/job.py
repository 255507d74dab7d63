"""The jobs of `kmeans`, which resumes step by step, and of `apply` with centres."""

import functools
import logging
from typing import Any

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._data.rows.checks import naming_zero_vectors, require_made_alike
from distfrag._data.rows.opening import open_rows, open_rows_like
from distfrag._data.rows.relatives import made_from
from distfrag._methods.kmeans.base import BaseKMeans
from distfrag._methods.kmeans.labelling import Sink, write_block
from distfrag._methods.kmeans.loading import ESTIMATORS, load_model
from distfrag._methods.kmeans.options import KMeansOptions
from distfrag._methods.kmeans.store import KIND, model_settings, model_summary, write_model, write_ranking
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job
from distfrag._runtime.options import ApplyOptions, Summary
from distfrag._runtime.parameters import one_of, seed_from
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store, open_store
from distfrag._runtime.stores.store_destination import StoreDestination

_FAR_WORSE = 10
_ERRORS = ("mse", "divergence")

_log = logging.getLogger("distfrag")


def _sink(model: BaseKMeans, rows: Rows, output: Output) -> Sink:
    labels = output.declare("labels", (rows.n_rows,), "int32", ("patch",), rows.block_rows)
    distance = output.declare("distance", (rows.n_rows,), "float64", ("patch",), rows.block_rows)
    origins = rows.origins.carry(output)
    output.note(ingest=rows.origins.reading)
    histograms = model.cluster_centers_ if model._loss == "kl" else None
    return functools.partial(write_block, labels, distance, origins, type(model)._distance, histograms)


def _start_from(start: Store, options: KMeansOptions) -> dict[str, Any]:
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
    metric = options.metric or start.settings.get("metric") or "euclidean"
    return {"n_clusters": len(centers), "init": centers.reshape(len(centers), -1), "metric": metric}


def _fitting_rows(saved: Store, model: BaseKMeans, patches: Rows) -> Rows:
    """Return `patches` as the model takes them, if they are like those that a stored model was fitted on."""
    require_made_alike(saved, patches)
    rows, fitted = model._new_rows(patches), np.dtype(model._dtype)
    if model._loss != "kl" and fitted != rows.dtype and "f" not in (fitted.kind, rows.dtype.kind):
        raise InputError(f"the model is for {fitted} pixels, not {rows.dtype}; ingest with the same `depth`")
    return rows


def make_model(options: KMeansOptions) -> BaseKMeans:
    """Return the checked estimator for a command's options, of which None means the default."""
    given = {name: value for name, value in options.recorded().items() if value is not None}
    if options.init is not None:
        given |= _start_from(open_store(options.init, KIND), options)
    if "n_clusters" not in given:
        raise InputError("give `n_clusters`, or a model to start from with `init`")
    if given.get("metric") == "euclidean":  # The default, which `loss="kl"` does not know.
        del given["metric"]
    estimator, seed = ESTIMATORS[one_of("loss", given.pop("loss"), ESTIMATORS)], given.pop("seed")
    for name in given.keys() - estimator().get_params().keys():
        raise InputError(f"`{name}` does not apply to `loss={options.loss!r}`; leave it out")
    model = estimator(random_state=seed_from(seed), **given)
    model._check_parameters()
    return model


class KMeansJob(Job):
    destination: StoreDestination

    def __init__(self, options: KMeansOptions) -> None:
        self._model = make_model(options)
        patches = open_rows(options.input, options.size, options.stride)
        self._rows = self._model._rows(patches)
        inputs, reads = {"patches": patches.fingerprint}, list(patches.stores)
        if options.init is not None:
            start = open_store(options.init, KIND)
            _fitting_rows(start, load_model(start), patches)
            inputs["init"] = start.fingerprint
            reads.append(start)
        self.destination = StoreDestination(
            options.output,
            KIND,
            settings=model_settings(self._model),
            inputs=inputs,
            overwrite=options.overwrite,
            reads=reads,
        )

    def plan(self) -> None:
        self._model._check_fit(self._rows)

    def work(self, output: Output) -> Summary:
        model, rows = self._model, self._rows
        with naming_zero_vectors(rows, output):
            tally = model._fit_rows(rows, None, output, functools.partial(_sink, model, rows, output))
        for warning in model._warnings():
            _log.warning("%s", warning)
        write_ranking(model, rows, output)
        write_model(model, output, tally.sizes)
        sampling = {"sample": min(model.sample or rows.n_rows, rows.n_rows), "init_size": model.init_size_}
        summary = model_summary(model, rows.n_rows, tally)
        return summary | sampling | made_from(rows, self.destination.place)

    def conclude(self, summary: Summary) -> Summary:
        return {**summary, "resumed_from_step": getattr(self._model, "_resumed_from", summary["n_iter"])}


class ApplyJob(Job):
    """Label a patch store with saved centres."""

    destination: StoreDestination

    def __init__(self, options: ApplyOptions) -> None:
        saved = open_store(options.model, KIND)
        patches = open_rows_like(saved, saved["centers"].shape[1:], options.input, options.stride)
        self._saved, self._model = saved, load_model(saved)
        self._rows = _fitting_rows(saved, self._model, patches)
        self.destination = StoreDestination(
            options.output,
            KIND,
            settings=saved.settings,
            inputs={"model": saved.fingerprint, "patches": patches.fingerprint},
            overwrite=options.overwrite,
            reads=[saved, *patches.stores],
        )

    def work(self, output: Output) -> Summary:
        model, rows = self._model, self._rows
        with naming_zero_vectors(rows, output):
            tally = model._tally(rows, None, sink=_sink(model, rows, output))
        fitted_loss, loss = model.inertia_ / model._n_rows, tally.loss / rows.n_rows
        if 0 < _FAR_WORSE * fitted_loss < loss:
            _log.warning(
                "these patches fit the centres %.0f times worse than the model's own did; "
                "check that they were ingested with the same `log` and `depth`",
                loss / fitted_loss,
            )
        write_ranking(model, rows, output)
        write_model(model, output, tally.sizes)
        summary: Summary = {}
        for name, value in model_summary(model, rows.n_rows, tally).items():
            summary[name] = value
            if name in _ERRORS:  # A model that was itself applied has passed its training error on.
                fitted = self._saved.summary
                summary[f"training_{name}"] = fitted.get(f"training_{name}", fitted.get(name))
        return summary | made_from(rows, self.destination.place)
