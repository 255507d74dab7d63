"""A patch store as an xarray array."""

from collections.abc import Hashable
from typing import Any

import pandas as pd
import xarray

from distfrag._data.rows.store import PER_ROW
from distfrag._runtime.errors import InputError
from distfrag._runtime.sources import lazy_array
from distfrag._runtime.stores.store import Store, digest

_GUARD = "file_list"


class FileListIndex(xarray.Index):
    """Stops `xarray.concat` from joining patches whose `source` counts in different lists of files.

    The result would keep the first list alone, and so name wrong files. Every other operation goes on.
    """

    def __init__(self, files: str) -> None:
        self._files = files

    def equals(self, other: Any, *, exclude: frozenset[Hashable] | None = None) -> bool:
        is_joining = exclude and isinstance(other, FileListIndex)  # Joining excludes its dimension.
        if is_joining and self._files != other._files:
            raise InputError(
                "these patches come from different files, so joining them would misname their sources; "
                f"open the stores together with open_patches([a, b]), or first drop_vars({_GUARD!r})"
            )
        return True

    def to_pandas_index(self) -> pd.Index:  # `map_blocks` asks for one.
        return pd.Index([0])


def patches_array(store: Store) -> xarray.DataArray:
    files = store["files"].read().tolist() if "files" in store else []
    array = xarray.DataArray(
        lazy_array(store["patches"]),
        name="patches",
        dims=store["patches"].dims,
        coords={name: ("patch", lazy_array(store[name])) for name in PER_ROW if name in store},
        attrs={"files": files, "settings": store.settings},
    )
    return array.assign_coords(xarray.Coordinates({_GUARD: 0}, {_GUARD: FileListIndex(digest(files))}))
