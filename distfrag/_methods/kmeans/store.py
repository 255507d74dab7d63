"""The layout of a k-means store: a model, and perhaps the labels and distances of some patches."""

import functools
from typing import Any

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._data.rows.store import patch_dims
from distfrag._methods.kmeans.held_out import Influential
from distfrag._methods.kmeans.labelling import Tally, write_held_out
from distfrag._runtime.blocks import Source
from distfrag._runtime.job import save_store
from distfrag._runtime.options import Summary
from distfrag._runtime.passes import run_pass
from distfrag._runtime.sources import lazy_array
from distfrag._runtime.stores.arrays import StoredArray
from distfrag._runtime.stores.folder import Location
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store, digest
from distfrag._runtime.stores.store_destination import StoreDestination
from distfrag._runtime.tables import stored_columns

KIND = "kmeans"
HELD_OUT = "held_out_distance"
_INFLUENTIAL = {"labels": "influential_label", "losses": "influential_loss", "shares": "influential_share"}

# What a fit learns beside its arrays: the name in the store, and the model's attribute.
_FACTS = {
    "seed": "_seed",
    "init_size": "init_size_",
    "n_rows": "_n_rows",
    "dtype": "_dtype",
    "weighted": "_is_weighted",
    "scale": "_scale",
    "converged": "_converged",
    "inertia": "inertia_",
    "risk": "_risk",
    "largest_loss": "_largest_loss",
    "ignored_share": "ignored_share_",
}


def model_settings(model: Any) -> dict[str, Any]:
    settings = {"loss": model._loss, **model.get_params()}
    seed = settings.pop("random_state")
    if settings.get("metric") == "euclidean":  # As in the stores from before there was a choice.
        del settings["metric"]
    init = model.init if isinstance(model.init, str) else "given"
    return {**settings, "init": init, "seed": getattr(model, "_seed", seed)}


def _facts(model: Any) -> dict[str, Any]:
    names = getattr(model, "feature_names_in_", None)
    return {"feature_names": names, **{name: getattr(model, attribute) for name, attribute in _FACTS.items()}}


def write_model(model: Any, output: Output, sizes: np.ndarray) -> None:
    dims = ("cluster", *patch_dims(model._patch_shape))
    output.put("centers", model.cluster_centers_.reshape(-1, *model._patch_shape), dims)
    output.put("cluster_size", sizes, ("cluster",))
    output.put("history", model.history_, ("step",))
    if not isinstance(model.init, str):
        output.put("init", np.asarray(model.init, np.float64).reshape(-1, *model._patch_shape), dims)
    if len(model._influential.labels):
        for field, name in _INFLUENTIAL.items():
            output.put(name, getattr(model._influential, field), ("influential",))
    output.note(model=_facts(model))


def write_ranking(model: Any, rows: Rows, output: Output) -> None:
    """Add the held-out distances of rows whose labels and distances are written."""
    written = output.declare(HELD_OUT, (rows.n_rows,), "float64", ("patch",), rows.block_rows)
    work = functools.partial(write_held_out, model._held_out(), output["labels"], output["distance"], written)
    run_pass(rows, work, title="ranking", minor=True)


def ranking_of(store: Store) -> StoredArray:
    """Return what ranks a store's patches, the least typical highest. Older stores have only `distance`."""
    return store[HELD_OUT if HELD_OUT in store else "distance"]


def model_summary(model: Any, n_patches: int, tally: Tally | None = None) -> dict[str, Any]:
    """Sum up the rows of a `tally` or, without one, those of the fit."""
    loss, ignored = (
        (model.inertia_, model.ignored_share_) if tally is None else (tally.loss, tally.ignored_share)
    )
    is_divergence = model._loss == "kl"
    squared_error = tally.squared_error if tally is not None else None if is_divergence else loss
    error = {} if squared_error is None else {"mse": squared_error / n_patches / model.n_features_in_}
    if is_divergence:
        error["divergence"] = loss / n_patches
    robustness = {"tau" if is_divergence else "sigma": model._scale, "ignored_share": ignored}
    return {
        "n_patches": n_patches,
        "n_clusters": len(model.cluster_centers_),
        "loss": model._loss,
        "n_iter": model.n_iter_,
        "converged": model._converged,
        **error,
        **({} if model._scale is None else robustness),
    }


def save_model(model: Any, path: Location, overwrite: bool) -> None:
    def write(output: Output) -> Summary:
        write_model(model, output, model._sizes)
        return model_summary(model, model._n_rows)

    inputs = {"model": digest(model.cluster_centers_, _facts(model))}
    save_store(
        StoreDestination(path, KIND, settings=model_settings(model), inputs=inputs, overwrite=overwrite),
        write,
    )


def read_parameters(store: Store) -> dict[str, Any]:
    """Return the arguments of the stored estimator."""
    parameters = {name: value for name, value in store.settings.items() if name not in ("loss", "seed")}
    if "init" in store:
        parameters["init"] = store["init"].read().reshape(parameters["n_clusters"], -1)
    return {**parameters, "random_state": store.settings["seed"]}


def read_fit(store: Store) -> dict[str, Any]:
    """Return the attributes of the fitted estimator. A fact that an older store lacks is None."""
    facts, centers, history = store.notes["model"], store["centers"].read(), store["history"].read()
    fit = {attribute: facts.get(name) for name, attribute in _FACTS.items()}
    fit.update(cluster_centers_=centers.reshape(len(centers), -1), _patch_shape=centers.shape[1:])
    fit.update(history_=history, n_iter_=len(history), n_features_in_=centers[0].size)
    fit.update(_sizes=store["cluster_size"].read())
    if _INFLUENTIAL["labels"] in store:
        fit["_influential"] = Influential(
            **{field: store[name].read() for field, name in _INFLUENTIAL.items()}
        )
    if facts["feature_names"] is not None:
        fit["feature_names_in_"] = np.array(facts["feature_names"], object)
    if "labels" in store:
        fit["labels_"] = lazy_array(store["labels"])
    return fit


def label_columns(store: Store) -> Source | None:
    if "labels" not in store:
        return None
    held_out = {HELD_OUT: store[HELD_OUT]} if HELD_OUT in store else {}
    return stored_columns({"cluster": store["labels"], "distance": store["distance"], **held_out})
