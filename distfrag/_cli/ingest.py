"""`distfrag ingest`."""

from typing import Annotated

import typer

from distfrag._cli.options import Overwrite, Seed, Summary, computes


def _rule(*flags: str, metavar: str | None = None, help: str) -> typer.models.OptionInfo:
    return typer.Option(*flags, metavar=metavar, help=help, rich_help_panel="Reading images")


Inputs = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT...", help="Images, folders, globs, archives, arrays, or a text file of paths."
    ),
]
Size = Annotated[str | None, typer.Option(metavar="H[xW]", help="Height and width of a patch.")]
Stride = Annotated[
    str | None, typer.Option(metavar="S", help="Step between patches. By default, their size.")
]
Samples = Annotated[int | None, typer.Option(metavar="N", help="Draw N random patches instead of a grid.")]
Channels = Annotated[str, typer.Option(metavar="grey|rgb|keep", help="The channels to store.")]
Frame = Annotated[
    str | None, typer.Option(metavar="TOP,LEFT,BOTTOM,RIGHT", help="Take patches from this region only.")
]
Log = Annotated[bool, typer.Option("--log", help="Store log(x / full scale + 0.01).")]
Depth = Annotated[
    str | None, _rule(metavar="uint8|uint16|float32", help="Rescale every image to this type's full scale.")
]
Transparency = Annotated[
    str, _rule(metavar="ignore|black|white", help="Ignore alpha, or blend onto this background.")
]
Nodata = Annotated[
    str,
    _rule(metavar="fail|drop|VALUE", help="For NaN and nodata pixels: stop, drop their patches, or fill."),
]
Axes = Annotated[
    str | None, _rule(metavar="LETTERS", help="Axes of arrays and TIFF stacks, as in NCYX or ZYX.")
]
Exif = Annotated[bool, _rule("--exif/--no-exif", help="Turn images upright as their orientation tag says.")]
MaxPixels = Annotated[int, _rule(metavar="N", help="Refuse an image that needs more pixels decoded at once.")]
OnError = Annotated[str, _rule(metavar="fail|skip", help="Stop at a bad file, or list it and go on.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Read headers only, and say what would be written.")]


@computes
def ingest(
    inputs: Inputs,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="PATH", help="The patch store: a path or URL.")
    ] = None,
    size: Size = None,
    stride: Stride = None,
    samples: Samples = None,
    channels: Channels = "grey",
    frame: Frame = None,
    log: Log = False,
    depth: Depth = None,
    transparency: Transparency = "ignore",
    nodata: Nodata = "fail",
    axes: Axes = None,
    exif: Exif = True,
    max_pixels: MaxPixels = 1_000_000_000,
    on_error: OnError = "fail",
    dry_run: DryRun = False,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> Summary:
    """Cut images into a patch store. Without --size, each image is one patch."""
    from distfrag._images.ingest import ingest

    return ingest(
        inputs,
        output,
        size=size,
        stride=stride,
        samples=samples,
        channels=channels,
        frame=frame,
        log=log,
        depth=depth,
        transparency=transparency,
        nodata=nodata,
        axes=axes,
        exif=exif,
        max_pixels=max_pixels,
        on_error=on_error,
        dry_run=dry_run,
        seed=seed,
        overwrite=overwrite,
    )
