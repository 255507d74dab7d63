"""The options of `ingest`, and those of every command that reads image files."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from distfrag._runtime.options import (
    Computing,
    Force,
    Location,
    Option,
    Overwrite,
    Seed,
    argument,
    including,
    output_option,
)

MAX_PIXELS = 1_000_000_000


def _rule(help: str, metavar: str | None = None, *, recorded: bool = True) -> Option:
    return Option(help, metavar, panel="Reading images", recorded=recorded)


def _vectors(help: str, metavar: str | None = None) -> Option:
    return Option(help, metavar, panel="Reading vectors", recorded=False)


Inputs = Annotated[
    Location | Iterable[Location],
    argument("Images, folders, globs, archives, arrays, URLs, or a text file of paths.", "INPUT..."),
]
_Sides = int | Sequence[int] | str | None
Size = Annotated[_Sides, Option("Height and width of a patch.", "H[xW]")]
Stride = Annotated[_Sides, Option("Step between patches. By default, their size.", "S")]


@dataclass(frozen=True, kw_only=True)
class Reading(Computing):
    """How image files become pixels."""

    channels: Annotated[str, Option("The channels to store. keep is every band.", "grey|rgb|keep")] = "grey"
    frame: Annotated[
        Sequence[int] | str | None,
        Option(
            "Read only this region of each upright image; its far edges are out.", "TOP,LEFT,BOTTOM,RIGHT"
        ),
    ] = None
    resize: Annotated[
        _Sides, Option("Bring each upright image to this size, before anything is cut from it.", "H[xW]")
    ] = None
    log: Annotated[bool, Option("Store log(x / full scale + 0.01), as float32.")] = False
    depth: Annotated[
        str | None,
        _rule(
            "Rescale every image to this type's full scale, which is 1 for floats. By default pixels keep "
            "their type, and mixed types are an error.",
            "uint8|uint16|float32",
        ),
    ] = None
    transparency: Annotated[
        str,
        _rule(
            "Take alpha for a band of data, ignore it but as a mask, or blend onto this ground. auto "
            "judges by the pixels, and lays a drawing on a ground that it stands out from.",
            "auto|band|ignore|black|white",
        ),
    ] = "auto"
    nodata: Annotated[
        str | float, _rule("For NaN and nodata pixels: stop, drop their patches, or fill.", "fail|drop|VALUE")
    ] = "fail"
    axes: Annotated[
        str | None,
        _rule(
            "Axes of arrays and TIFF stacks, as in NCYX: Y and X, C for channels, and any other letter for "
            "pages. By default from the metadata, or else the shape.",
            "LETTERS",
        ),
    ] = None
    exif: Annotated[bool, _rule("Turn images upright as their orientation tag says.")] = True
    keep_order: Annotated[
        bool, _rule("Take files in the order in which they are named or listed, not sorted.", recorded=False)
    ] = False
    max_pixels: Annotated[
        int, _rule("Refuse an image that needs more pixels decoded at once.", "N", recorded=False)
    ] = MAX_PIXELS
    on_error: Annotated[
        str, _rule("Stop at a bad file; or decode every file beforehand, and list the bad ones.", "fail|skip")
    ] = "fail"


@dataclass(frozen=True)
class IngestOptions(Reading):
    """Cut images into a patch store, in sorted file order and then row by row.

    Without a size, each image is one patch.
    """

    inputs: Inputs
    output: Annotated[Location | None, output_option("The store: a path or URL. A dry run needs none.")] = (
        None
    )
    _: KW_ONLY
    size: Size = None
    stride: Stride = None
    samples: Annotated[int | None, Option("Draw N different random patches instead of a grid.", "N")] = None
    images: Annotated[
        bool,
        Option("Store each image once, whole, with its nodata mask and its place on a map.", recorded=False),
    ] = False
    vectors: Annotated[
        bool, _vectors("Read embeddings, not images: rows of NumPy, Parquet, HDF5, Zarr or .pt files.")
    ] = False
    column: Annotated[
        str | None, _vectors("The column or dataset of the vectors, if there are several.", "NAME")
    ] = None
    id_column: Annotated[
        str | None, _vectors("That of their ids. By default one named id, or else row numbers.", "NAME")
    ] = None
    dry_run: Annotated[
        bool,
        Option("Read headers only, and say what would be written, or why it would fail.", recorded=False),
    ] = False
    seed: Seed = 0
    overwrite: Overwrite = False
    force: Force = False


ImageInputs = Annotated[
    Location | Iterable[Location],
    argument("Image files, as for `ingest`, or one store made by it with `images=True`.", "INPUT..."),
]
PatchInput = Annotated[
    Location, argument("A store made by `ingest`: patches, or whole images.", "PATCHES.zarr")
]
WindowSize = Annotated[
    _Sides,
    Option(
        "For an image store: height and width of the patches to cut as it is read.", "H[xW]", recorded=False
    ),
]
WindowStride = Annotated[
    _Sides, Option("For an image store: step between patches. By default, their size.", "S", recorded=False)
]


@dataclass(frozen=True, kw_only=True)
@including(Reading, without={"frame"})
class ImageReading(Computing):
    """How image files become whole images."""

    channels: Annotated[
        str,
        _rule(
            "The channels to use. auto is grey, rgb or every band, as the files have.", "auto|grey|rgb|keep"
        ),
    ] = "auto"
    nodata: Annotated[
        str | float,
        _rule("For NaN and nodata pixels: keep them out of all results, or fill.", "keep|VALUE"),
    ] = "keep"
