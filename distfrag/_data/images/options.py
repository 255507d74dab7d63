"""The options of the commands that take whole images."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated

from distfrag._data.files.options import Reading
from distfrag._runtime.options import Computing, Location, Option, argument, including

_PANEL = "Reading images"

ImageInputs = Annotated[
    Location | Iterable[Location],
    argument("Image files, as for `ingest`, or one store made by it with `images=True`.", "INPUT..."),
]
PatchInput = Annotated[
    Location, argument("A store made by `ingest`: patches, or whole images.", "PATCHES.zarr")
]
WindowSize = Annotated[
    int | Sequence[int] | str | None,
    Option(
        "For an image store: height and width of the patches to cut as it is read.", "H[xW]", recorded=False
    ),
]
WindowStride = Annotated[
    int | Sequence[int] | str | None,
    Option("For an image store: step between patches. By default, their size.", "S", recorded=False),
]


@dataclass(frozen=True, kw_only=True)
@including(Reading, without={"frame"})
class ImageReading(Computing):
    """How image files become whole images."""

    channels: Annotated[
        str,
        Option(
            "The channels to use. auto is grey, rgb or every band, as the files have.",
            "auto|grey|rgb|keep",
            panel=_PANEL,
        ),
    ] = "auto"
    nodata: Annotated[
        str | float,
        Option(
            "For NaN and nodata pixels: keep them out of all results, or fill.", "keep|VALUE", panel=_PANEL
        ),
    ] = "keep"
