"""k-means from one store to another, resumed step by step."""

import functools
import logging
from typing import Any

import numpy as np

from distfrag._engine.rows import Rows
from distfrag._errors import InputError
from distfrag._kmeans.base import BaseKMeans
from distfrag._kmeans.labelling import Sink, write_block
from distfrag._kmeans.store import (
    LOSSES,
    estimator_for,
    load_model,
    model_settings,
    model_summary,
    write_model,
)
from distfrag._parameters import one_of, seed_from
from distfrag._storage.folder import Location
from distfrag._storage.output import Output, open_output
from distfrag._storage.patches import carry_origins, require_same_tone
from distfrag._storage.store import open_store

_FAR_WORSE = 10

_log = logging.getLogger("distfrag")


def _sink(model: BaseKMeans, rows: Rows, output: Output) -> Sink:
    assert rows.store is not None
    labels = output.declare("labels", (rows.n_rows,), "int32", ("patch",), rows.block_rows)
    distance = output.declare("distance", (rows.n_rows,), "float64", ("patch",), rows.block_rows)
    origins = carry_origins(rows.store, output)
    output.note(ingest=rows.store.settings)
    histograms = model.cluster_centers_ if model._loss == "kl" else None
    return functools.partial(write_block, labels, distance, origins, type(model)._distance, histograms)


def make_model(n_clusters: int, *, loss: str = "robust", seed: int = 0, **options: Any) -> BaseKMeans:
    """Return the checked estimator for a command's options, of which None means the default."""
    estimator = estimator_for(one_of("loss", loss, LOSSES))
    options = {name: value for name, value in options.items() if value is not None}
    for name in options.keys() - estimator().get_params().keys():
        raise InputError(f"--{name} does not apply to --loss {loss}; leave it out")
    model: BaseKMeans = estimator(n_clusters, random_state=seed_from(seed), **options)
    model._check_parameters()
    return model


def run_kmeans(
    patches: Location, output: Location, n_clusters: int, *, overwrite: bool = False, **options: Any
) -> dict[str, Any]:
    """Cluster a patch store. The options are `loss`, `seed`, and the estimator's parameters."""
    model = make_model(n_clusters, **options)
    inputs, rows = {"patches": open_store(patches, "patches").fingerprint}, model._rows(patches)
    if overwrite:  # Refuse before the old store goes. A finished job must not wait for workers to ask.
        model._check_fit(rows)
    settings = model_settings(model)
    with open_output(
        output, "kmeans", settings=settings, inputs=inputs, overwrite=overwrite, reads=[patches]
    ) as out:
        if out.complete:
            return {**out.summary, "resumed_from_step": out.summary["n_iter"]}
        with model._fitting(rows, None, out) as assign:
            tally = model._tally(rows, None, assign, sink=_sink(model, rows, out))
        model._note_tally(tally)
        if message := model._empty_warning():
            _log.warning(message)
        write_model(model, out, tally.sizes)
        sampling = {"sample": min(model.sample or rows.n_rows, rows.n_rows), "init_size": model.init_size_}
        summary = out.finish(
            {**model_summary(model, rows.n_rows, tally.loss, tally.squared_error), **sampling}
        )
        return {**summary, "resumed_from_step": model._resumed_from}


def run_apply(
    model_path: Location, data_path: Location, output: Location, *, overwrite: bool = False
) -> dict[str, Any]:
    """Label a patch store with saved centres."""
    saved, patches = open_store(model_path, "kmeans"), open_store(data_path, "patches")
    require_same_tone(saved, patches)
    model = load_model(saved)
    rows = model._new_rows(data_path)
    fitted_dtype = np.dtype(model._dtype)
    if model._loss != "kl" and fitted_dtype != rows.dtype and "f" not in (fitted_dtype.kind, rows.dtype.kind):
        raise InputError(
            f"the model is for {fitted_dtype} pixels, not {rows.dtype}; ingest with the same --depth"
        )
    inputs, reads = {"model": saved.fingerprint, "patches": patches.fingerprint}, [model_path, data_path]
    with open_output(
        output, "kmeans", settings=saved.settings, inputs=inputs, overwrite=overwrite, reads=reads
    ) as out:
        if out.complete:
            return out.summary
        tally = model._tally(rows, None, sink=_sink(model, rows, out))
        fitted_loss, loss = model.inertia_ / model._n_rows, tally.loss / rows.n_rows
        if 0 < _FAR_WORSE * fitted_loss < loss:
            _log.warning(
                "these patches fit the centres %.0f times worse than the model's own did; "
                "check that they were ingested with the same --log and --depth",
                loss / fitted_loss,
            )
        write_model(model, out, tally.sizes)
        return out.finish(model_summary(model, rows.n_rows, tally.loss, tally.squared_error))
