"""Stored rows as an xarray array."""

import operator
from collections.abc import Hashable

import pandas as pd
import xarray

from distfrag._data.rows.arrays import Rows
from distfrag._data.rows.store import patch_dims
from distfrag._runtime.errors import InputError
from distfrag._runtime.sources import Mapped, as_dask, lazy_array
from distfrag._runtime.stores.store import digest

_GUARD = "file_list"


class FileListIndex(xarray.Index):
    """Stops `xarray.concat` from joining patches whose `source` counts in different lists of files.

    The result would keep the first list alone, and so name wrong files. Every other operation goes on.
    """

    def __init__(self, files: str) -> None:
        self._files = files

    def equals(self, other: xarray.Index, *, exclude: frozenset[Hashable] | None = None) -> bool:
        # Joining is what excludes a dimension.
        if exclude and isinstance(other, FileListIndex) and self._files != other._files:
            raise InputError(
                "these patches come from different files, so joining them would misname their sources; "
                f"open the stores together with open_patches([a, b]), or first drop_vars({_GUARD!r})"
            )
        return True

    def to_pandas_index(self) -> pd.Index:  # `map_blocks` asks for one.
        return pd.Index([0])


def patches_array(rows: Rows) -> xarray.DataArray:
    origins = rows.origins
    files = origins.tables["files"].read().tolist() if "files" in origins.tables else []
    patches = Mapped(rows, operator.methodcaller("reshape", -1, *rows.patch_shape))
    array = xarray.DataArray(
        as_dask(patches, rows.patch_shape, rows.dtype),
        name="patches",
        dims=("patch", *patch_dims(rows.patch_shape)),
        coords={name: ("patch", lazy_array(column)) for name, column in origins.columns.items()},
        attrs={"files": files, "settings": origins.reading},
    )
    return array.assign_coords(xarray.Coordinates({_GUARD: 0}, {_GUARD: FileListIndex(digest(files))}))
