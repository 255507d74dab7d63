"""The user's images, whatever holds them."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from distfrag._data.arrays import unwrap
from distfrag._data.images.arrays import array_images
from distfrag._data.images.collection import Images
from distfrag._data.images.store import KIND, StoredImages
from distfrag._runtime.errors import InputError
from distfrag._runtime.stores.store import Store, open_store

_MOST_CHANNELS = 1024


def as_images(X: object) -> Images:
    """Accept an array (n, y, x[, channel]), a list of arrays (y, x[, channel]), or an image store.

    Arrays are NumPy's, Dask's, Zarr's or xarray's. Masked pixels are nodata.
    """
    if isinstance(X, Images):
        return X
    if isinstance(X, str | os.PathLike):
        return StoredImages(open_store(X, KIND))
    if isinstance(X, Store):
        return StoredImages(X)
    if isinstance(X, list | tuple):
        return array_images(_checked_list(X))
    array = _unwrap(X, "images")
    if array.ndim not in (3, 4):
        raise InputError(
            f"images has shape {array.shape}, not (n, y, x) or (n, y, x, channel); "
            "put a single image in a list, and reshape flat rows into images"
        )
    _check_shape(array.shape, array.shape[3:], "images")
    return array_images(array)


def _unwrap(X: object, name: str) -> Any:
    if not isinstance(X, np.ma.MaskedArray):
        return unwrap(X, name)
    return np.ma.MaskedArray(unwrap(X.data, name), X.mask)


def _check_shape(shape: tuple[int, ...], channels: tuple[int, ...], name: str) -> None:
    if not all(shape):
        raise InputError(f"{name} has shape {shape}, which holds no pixel; give images that are not empty")
    if channels and channels[0] > _MOST_CHANNELS:
        raise InputError(
            f"{name} has shape {shape}, with over {_MOST_CHANNELS:,} channels; put the channel axis last"
        )


def _checked_list(given: Sequence[object]) -> list[Any]:
    if not given:
        raise InputError("the list of images is empty; give at least one image")
    arrays = [_unwrap(each, f"image {number}") for number, each in enumerate(given)]
    first = arrays[0]
    for number, array in enumerate(arrays):
        if array.ndim not in (2, 3):
            raise InputError(
                f"image {number} has shape {array.shape}, not (y, x) or (y, x, channel); "
                "give a list with one array for each image"
            )
        _check_shape(array.shape, array.shape[2:], f"image {number}")
        if (*array.shape, 1)[2] != (*first.shape, 1)[2]:
            raise InputError(
                f"image {number} has shape {array.shape} but image 0 has {first.shape}; "
                "give all images the same channels, on their last axis"
            )
        if array.dtype != first.dtype and array.dtype.name != first.dtype.name:
            raise InputError(
                f"image {number} is {array.dtype.name} but image 0 is {first.dtype.name}; "
                "convert them to one type and one scale"
            )
    return arrays
