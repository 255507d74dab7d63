"""The settings of an ingest, checked once and recorded in the store."""

import contextlib
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from distfrag._runtime.errors import InputError
from distfrag._runtime.parameters import one_of, whole_number

_DEPTHS = ("uint8", "uint16", "float32")
_TRANSPARENCIES = ("auto", "band", "ignore", "black", "white")


@dataclass(frozen=True)
class Settings:
    """Everything that decides which patches are cut and what they hold. See `ingest`."""

    size: tuple[int, ...] | None
    stride: tuple[int, ...] | None
    samples: int | None
    channels: str
    frame: tuple[int, ...] | None
    log: bool
    depth: str | None
    transparency: str
    nodata: str | float
    axes: str | None
    exif: bool
    on_error: str
    seed: int
    resize: tuple[int, int] | None = None


def check_settings(**given: Any) -> Settings:
    size, stride = pair("size", given["size"]), pair("stride", given["stride"])
    samples = None if given["samples"] is None else whole_number("samples", given["samples"])
    if stride and samples:
        raise InputError("`stride` cuts a grid and `samples` draws at random; give one of them")
    if stride and not size:
        raise InputError("`stride` needs `size`, since without it each image is one patch")
    channels = "grey" if given["channels"] == "gray" else given["channels"]
    return Settings(
        size=size,
        stride=None if samples else stride or size,
        samples=samples,
        channels=one_of("channels", channels, ("grey", "rgb", "keep")),
        frame=_frame(given["frame"], size),
        log=bool(given["log"]),
        depth=None if given["depth"] is None else one_of("depth", given["depth"], _DEPTHS),
        transparency=one_of("transparency", given["transparency"], _TRANSPARENCIES),
        nodata=_nodata(given["nodata"]),
        axes=_axes(given["axes"]),
        exif=bool(given["exif"]),
        on_error=one_of("on_error", given["on_error"], ("fail", "skip")),
        seed=whole_number("seed", given["seed"], least=0),
        resize=pair("resize", given["resize"]),
    )


def _numbers(value: object) -> list[object]:
    if isinstance(value, str):
        words = re.split(r"\s*[xX\u00d7,]\s*", value.strip())
        return [int(word) if re.fullmatch(r"-?\d+", word) else word for word in words]
    return list(value) if isinstance(value, Iterable) else [value]


def pair(name: str, value: object) -> tuple[int, int] | None:
    if value is None:
        return None
    numbers = _numbers(value)
    if len(numbers) not in (1, 2):
        raise InputError(f"`{name}` must be one number, or a height and a width as in 32x48, not {value!r}")
    return whole_number(name, numbers[0]), whole_number(name, numbers[-1])


def _frame(value: object, size: tuple[int, int] | None) -> tuple[int, ...] | None:
    if value is None:
        return None
    numbers = _numbers(value)
    if len(numbers) != 4:
        raise InputError(f"`frame` must be four numbers, TOP,LEFT,BOTTOM,RIGHT, not {value!r}")
    top, left, bottom, right = (whole_number("each edge of frame", number, least=0) for number in numbers)
    height, width = size or (1, 1)
    if bottom - top < height or right - left < width:
        raise InputError(
            f"the frame {top},{left},{bottom},{right} (TOP,LEFT,BOTTOM,RIGHT) has no room for a patch of "
            f"{height}x{width}; widen it"
        )
    return top, left, bottom, right


def _nodata(value: object) -> str | float:
    if isinstance(value, str) and value in ("fail", "drop"):
        return value
    with contextlib.suppress(ValueError):
        if isinstance(value, str | Real) and math.isfinite(float(value)):
            return float(value)
    raise InputError(f"`nodata` must be 'fail', 'drop' or a finite number to fill in, not {value!r}")


def _axes(value: object) -> str | None:
    if value is None:
        return None
    axes = str(value).upper()
    if "Y" not in axes and "X" not in axes:
        axes = axes.replace("H", "Y").replace("W", "X")
    if axes.isalpha() and axes.count("Y") == axes.count("X") == 1:
        return axes
    raise InputError(f"`axes` must be a letter for each axis, with one Y and one X as in NYXC, not {value!r}")
