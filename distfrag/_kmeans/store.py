"""The layout of a k-means store: a model, and perhaps the labels and distances of some patches."""

from importlib import import_module
from typing import Any

import numpy as np

from distfrag._engine.rows import lazy_array
from distfrag._kmeans.base import BaseKMeans
from distfrag._storage.folder import Location
from distfrag._storage.output import Output, open_output
from distfrag._storage.patches import patch_dims
from distfrag._storage.store import Store, digest

LOSSES = {"robust": "RobustKMeans", "squared": "KMeans", "kl": "InformationKMeans"}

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
}


def estimator_for(loss: str) -> Any:
    return getattr(import_module("distfrag"), LOSSES[loss])


def model_settings(model: BaseKMeans) -> dict[str, Any]:
    settings = {"loss": model._loss, **model.get_params()}
    seed = settings.pop("random_state")
    init = model.init if isinstance(model.init, str) else "given"
    return {**settings, "init": init, "seed": getattr(model, "_seed", seed)}


def _facts(model: BaseKMeans) -> dict[str, Any]:
    names = getattr(model, "feature_names_in_", None)
    return {"feature_names": names, **{name: getattr(model, attribute) for name, attribute in _FACTS.items()}}


def write_model(model: BaseKMeans, output: Output, sizes: np.ndarray) -> None:
    dims = ("cluster", *patch_dims(model._patch_shape))
    output.put("centers", model.cluster_centers_.reshape(-1, *model._patch_shape), dims)
    output.put("cluster_size", sizes, ("cluster",))
    output.put("history", model.history_, ("step",))
    if not isinstance(model.init, str):
        output.put("init", np.asarray(model.init, np.float64).reshape(-1, *model._patch_shape), dims)
    output.note(model=_facts(model))


def model_summary(
    model: BaseKMeans, n_patches: int, loss: float, squared_error: float | None
) -> dict[str, Any]:
    error = {} if squared_error is None else {"mse": squared_error / n_patches / model.n_features_in_}
    if model._loss == "kl":
        error["divergence"] = loss / n_patches
    return {
        "n_patches": n_patches,
        "n_clusters": len(model.cluster_centers_),
        "loss": model._loss,
        "n_iter": model.n_iter_,
        "converged": model._converged,
        **error,
        **({} if model._scale is None else {"tau" if model._loss == "kl" else "sigma": model._scale}),
    }


def save_model(model: BaseKMeans, path: Location, overwrite: bool) -> None:
    inputs = {"model": digest(model.cluster_centers_, _facts(model))}
    with open_output(
        path, "kmeans", settings=model_settings(model), inputs=inputs, overwrite=overwrite
    ) as output:
        if not output.complete:
            write_model(model, output, model._sizes)
            squared_error = None if model._loss == "kl" else model.inertia_
            output.finish(model_summary(model, model._n_rows, model.inertia_, squared_error))


def load_model(store: Store) -> BaseKMeans:
    settings, facts = dict(store.settings), store.notes["model"]
    settings["random_state"] = settings.pop("seed")
    if "init" in store:
        settings["init"] = store["init"].read().reshape(settings["n_clusters"], -1)
    model: BaseKMeans = estimator_for(settings.pop("loss"))(**settings)
    centers = store["centers"].read()
    model.cluster_centers_, model._patch_shape = centers.reshape(len(centers), -1), centers.shape[1:]
    model.history_, model._sizes = store["history"].read(), store["cluster_size"].read()
    model.n_features_in_, model.n_iter_ = model.cluster_centers_.shape[1], len(model.history_)
    for name, attribute in _FACTS.items():
        setattr(model, attribute, facts[name])
    if facts["feature_names"] is not None:
        model.feature_names_in_ = np.array(facts["feature_names"], object)
    if "labels" in store:
        model.labels_ = lazy_array(store["labels"])
    return model
