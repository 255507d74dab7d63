"""From a store to a fitted estimator."""

from distfrag._methods.kmeans.base import BaseKMeans, hold
from distfrag._methods.kmeans.estimators import KMeans
from distfrag._methods.kmeans.information import InformationKMeans
from distfrag._methods.kmeans.model import Model
from distfrag._methods.kmeans.robust_estimator import RobustKMeans
from distfrag._runtime.sources import lazy_array
from distfrag._runtime.stores.store import Store

_ESTIMATORS: dict[str, type[BaseKMeans]] = {
    "robust": RobustKMeans,
    "squared": KMeans,
    "kl": InformationKMeans,
}


def load_model(store: Store) -> BaseKMeans:
    model = Model.read(store)
    parameters = {**model.settings, **({} if model.init is None else {"init": model.init})}
    parameters.pop("encoder", None)  # The model whitens new patches itself.
    estimator = _ESTIMATORS[parameters.pop("loss")](random_state=parameters.pop("seed"), **parameters)
    hold(estimator, model)
    if "labels" in store:
        estimator.labels_ = lazy_array(store["labels"])
    return estimator
