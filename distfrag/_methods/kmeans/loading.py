"""From the name of a loss, or a store, to an estimator."""

from distfrag._methods.kmeans.base import BaseKMeans
from distfrag._methods.kmeans.estimators import KMeans
from distfrag._methods.kmeans.information import InformationKMeans
from distfrag._methods.kmeans.robust_estimator import RobustKMeans
from distfrag._methods.kmeans.store import read_fit, read_parameters
from distfrag._runtime.stores.store import Store

ESTIMATORS: dict[str, type[KMeans | RobustKMeans | InformationKMeans]] = {
    "robust": RobustKMeans,
    "squared": KMeans,
    "kl": InformationKMeans,
}


def load_model(store: Store) -> BaseKMeans:
    model = ESTIMATORS[store.settings["loss"]](**read_parameters(store))
    for name, value in read_fit(store).items():
        setattr(model, name, value)
    return model
