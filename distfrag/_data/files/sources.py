"""Going back from a store to the images that it was cut from."""

import dataclasses

import numpy as np

from distfrag._data.files.access import Entry, Opener
from distfrag._data.files.cells import Cells
from distfrag._data.files.failures import printable, reason_for
from distfrag._data.files.find import find_inputs
from distfrag._data.files.formats import open_reader
from distfrag._data.files.formats.header import Header, Reader
from distfrag._data.files.scan import as_read
from distfrag._data.files.settings import Settings, pair
from distfrag._runtime.errors import InputError
from distfrag._runtime.stores.store import Store


def source_shape(store: Store, source: int, page: int = 0) -> tuple[int, int]:
    """Return the height and width of an upright source image, from any store that has origins."""
    stacks = np.flatnonzero(store["image_source"].read() == source)
    row = stacks[np.searchsorted(store["image_first_page"].take(stacks), page, side="right") - 1]
    return int(store["image_height"].take([row])[0]), int(store["image_width"].take([row])[0])


def read_source(store: Store, source: int, page: int = 0, *, max_side: int | None = None) -> np.ndarray:
    """Read a whole source image of a patch store again, with the pixels that its patches have.

    An image with a side over `max_side` gives every n-th pixel, and a tiled one is never held whole.
    Pixels without a value are NaN, unless they were filled.
    """
    entry = _find_again(store, source)
    if "transparency" not in store.settings:
        raise InputError(f"{store} was not made by ingest; give the store that was")
    resize = pair("resize", store.settings.get("resize"))
    settings = dataclasses.replace(Settings(**store.settings), frame=None, resize=resize)
    try:
        with Opener([entry]) as opener, open_reader(opener, [entry], 0, settings.axes) as reader:
            header = [each for each in reader.inspect().headers if each.first_page <= page][-1]
            header = as_read(header, settings)
            step = -(-max(header.shape) // max_side) if max_side else 1
            pixels = _read_page(reader, header, settings, page - header.first_page, step)
    except Exception as error:  # Decoders raise many kinds.
        raise InputError(f"cannot read {printable(entry.name)}: {reason_for(error, entry.name)}") from None
    return pixels[..., 0] if pixels.shape[-1] == 1 else pixels


def _read_page(reader: Reader, header: Header, settings: Settings, page: int, step: int) -> np.ndarray:
    cells, (height, width) = Cells(reader, header, settings), header.shape
    (group, slot), bands = divmod(page, cells.shape[0]), []
    for band in range(0, height, cells.shape[1]):
        top, bottom = band + -band % step, min(height, band + cells.shape[1])
        if top < bottom:
            bands.append(cells.region(group, top, 0, bottom, width)[slot, ::step, ::step].copy())
    return np.concatenate(bands)


def _find_again(store: Store, source: int) -> Entry:
    name, stamp = store["files"].take([source])[0], store["file_stamp"].take([source])[0]
    for entry in find_inputs([name]).entries:
        if entry.name == name and entry.version == stamp:
            return entry
    raise InputError(f"{name} has changed since it was ingested; ingest it again")
