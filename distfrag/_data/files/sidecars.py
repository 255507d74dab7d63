"""What GDAL keeps beside an image: a mask in NAME.msk, and a nodata value in NAME.aux.xml."""

import math
from xml.etree import ElementTree

from distfrag._data.files.access import Entry, Opener

MASK, DETAILS = ".msk", ".aux.xml"
SIDECARS = (MASK, DETAILS)


def read_details(sidecar: Entry) -> tuple[float | None, list[str]]:
    """Return the nodata value in an .aux.xml file, and notes on what else it says of the values."""
    with Opener([sidecar]) as opener:
        content = opener.read(0)
    try:
        bands = ElementTree.fromstring(content).findall("PAMRasterBand")
        values = {float(text) for band in bands if (text := band.findtext("NoDataValue"))}
    except (ElementTree.ParseError, ValueError):
        return None, ["its .aux.xml file cannot be parsed, and was left out"]
    values = set(filter(math.isfinite, values))  # The others are nodata in any case.
    notes = []
    if any(band.find(tag) is not None for band in bands for tag in ("Scale", "Offset")):
        notes.append("the scale and offset in its .aux.xml file were not applied")
    if len(values) > 1:
        notes.append("its .aux.xml file gives the bands different nodata values, which were not applied")
    return values.pop() if len(values) == 1 else None, notes
