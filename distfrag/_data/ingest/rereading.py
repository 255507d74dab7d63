"""Going back from a store to the images that it was cut from."""

import dataclasses

import numpy as np

from distfrag._data.files.access import Entry, Opener
from distfrag._data.files.alpha import with_ground
from distfrag._data.files.cells import Cells
from distfrag._data.files.failures import printable, reason_for
from distfrag._data.files.find import find_inputs
from distfrag._data.files.formats import open_reader
from distfrag._data.files.formats.header import Header, Reader
from distfrag._data.files.settings import Settings, pair
from distfrag._data.ingest.scan import as_read
from distfrag._data.rows.origins import Origins
from distfrag._runtime.errors import InputError


def read_source(origins: Origins, source: int, page: int = 0, *, max_side: int | None = None) -> np.ndarray:
    """Read a whole source image again, with the pixels that its patches have.

    An image with a side over `max_side` gives every n-th pixel, and a tiled one is never held whole.
    Pixels without a value are NaN, unless they were filled.
    """
    entry = _find_again(origins, source)
    if "transparency" not in origins.reading:
        raise InputError(f"{origins.stores[0]} was not made by ingest; give the store that was")
    names = {field.name for field in dataclasses.fields(Settings)} & origins.reading.keys()
    settings = Settings(**{name: origins.reading[name] for name in names})
    settings = dataclasses.replace(settings, frame=None, resize=pair("resize", settings.resize))
    try:
        with Opener([entry]) as opener, open_reader(opener, [entry], 0, settings.axes) as reader:
            header = [each for each in reader.inspect().headers if each.first_page <= page][-1]
            header = with_ground(reader, as_read(header, settings))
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


def _find_again(origins: Origins, source: int) -> Entry:
    name, stamp = origins.tables["files"].take([source])[0], origins.tables["file_stamp"].take([source])[0]
    for entry in find_inputs([name]).entries:
        if entry.name == name and entry.version == stamp:
            return entry
    raise InputError(f"{name} has changed since it was ingested; ingest it again")
