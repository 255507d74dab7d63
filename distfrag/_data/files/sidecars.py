"""Which files belong to an image by GDAL's naming: its mask, its .aux.xml file, and those that place it."""

import re
import zlib
from collections.abc import Mapping
from xml.etree import ElementTree

from distfrag._data.files.access import Entry, Opener

MASK, DETAILS, WORLD = ".msk", ".aux.xml", ".wld"
_AFTER_STEM = (WORLD, ".tab", ".rpb", "_rpc.txt")
_ENDINGS = (MASK, DETAILS, *_AFTER_STEM)
_WORLD_SUFFIX = re.compile(r"\.(tf|tif|tiff|pg|png|jg|jpg|jpeg|j2|jp2|bp|bmp|gf|gif|wp|webp)w$")


def role_of(name: str) -> str | None:
    """Return the ending that says what a file is to its image, or None if it is no sidecar."""
    name = name.lower()
    return WORLD if _WORLD_SUFFIX.search(name) else next(filter(name.endswith, _ENDINGS), None)


def is_sidecar(name: str) -> bool:
    return role_of(name) is not None


def names_beside(name: str) -> list[str]:
    """Return the names that an image's sidecars may have, in any letter case."""
    stem, _, suffix = name.rpartition(".")
    if not suffix or "/" in suffix or not stem:
        return [name + MASK, name + DETAILS]
    worlds = f"{stem}.{suffix[0]}{suffix[-1]}w", f"{name}w"
    return [name + MASK, name + DETAILS, *worlds, *(stem + ending for ending in _AFTER_STEM)]


def with_sidecars(entry: Entry, found: Mapping[str, Entry]) -> Entry:
    """Give an image those of the sidecars that are its own. `found` has them by their names in lower case."""
    names = [name for name in names_beside(entry.name.lower()) if name in found]
    beside = {role_of(name): found[name] for name in reversed(names)}.values()  # The first world file counts.
    return entry._replace(beside=tuple(filter(None, map(_without_statistics, beside))))


def _without_statistics(sidecar: Entry) -> Entry | None:
    """Viewers save statistics in the .aux.xml file of an image that they show, which must not change it."""
    if role_of(sidecar.name) != DETAILS or sidecar.container:
        return sidecar
    try:
        with Opener([sidecar]) as opener:
            root = ElementTree.fromstring(opener.read(0))
    except (ElementTree.ParseError, PermissionError):  # The image's reader reports it.
        return sidecar
    for band in root.iterfind("PAMRasterBand"):
        band[:] = [each for each in band if each.tag not in ("Histograms", "Metadata")]
    said = [(each.tag, text) for each in root.iter() if (text := (each.text or "").strip())]
    return sidecar._replace(stamp=zlib.crc32(repr(said).encode())) if said else None
