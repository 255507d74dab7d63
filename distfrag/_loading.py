"""Opening stores: patches as an array, labels as a data frame, and models as estimators."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from distfrag._data.rows.opening import open_rows
from distfrag._kinds import MODELS
from distfrag._runtime.stores.folder import Location
from distfrag._runtime.stores.store import open_store
from distfrag._runtime.tables import lazy_frame
from distfrag._views.results import open_results
from distfrag._views.tables.labels import label_table

if TYPE_CHECKING:
    import dask.dataframe
    import xarray


def open_patches(path: Location | Iterable[Location]) -> "xarray.DataArray":
    """Open a patch store lazily, or several as one. Every chunk is checked as it is read.

    Returns
    -------
    xarray.DataArray
        Of dimensions (patch, y, x), and channel if there are several. The coordinates `source`,
        `page`, `top` and `left` say where each patch was cut; `source` indexes ``attrs["files"]``.
        Vectors have dimensions (patch, value), and coordinates `source`, `page` and `id`.
    """
    from distfrag._data.rows.labelled_array import patches_array  # xarray is slow to import.

    return patches_array(open_rows(path))


def open_labels(path: Location) -> "dask.dataframe.DataFrame":
    """Open the labels in a folder of stores, or in one store, as a lazy data frame.

    It has a row for each patch, and the columns that ``export labels`` writes.
    """
    frame: dask.dataframe.DataFrame = lazy_frame(label_table(open_results(path)))
    return frame


def load(path: Location) -> Any:
    """Return the fitted model that ``model.save(path)`` or a command stored. Nothing is unpickled."""
    store = open_store(path, *MODELS)
    return MODELS[store.kind].load(store)
