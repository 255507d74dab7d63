"""The options that choose an encoder."""

from typing import Annotated

from distfrag._runtime.options import Option

EncoderName = Annotated[
    str,
    Option(
        "What describes the images: words, pixels, whitened, or a network: "
        "dinov2, a name that starts with timm/ or hf-hub:, or a folder.",
        "NAME",
    ),
]
GridSize = Annotated[
    int | None,
    Option(
        "The side at which a network sees each image, or each tile of a large one.",
        "N",
        default_text="about 364",
    ),
]
