"""How large an image's pixels are, and where it lies."""

import math
from typing import NamedTuple, SupportsFloat

import numpy as np

_SPELLINGS = {
    "angstrom": "\u00e5",
    "nanometer": "nm",
    "micrometer": "um \u00b5m \u03bcm \\u00b5m micron microns",
    "millimeter": "mm",
    "centimeter": "cm",
    "meter": "m metre metres meters",
    "kilometer": "km kilometre kilometres kilometers",
    "foot": "ft feet",
    "degree": "degrees degrees_north degree_north degrees_n degree_n degreen degreesn",
}
_UNITS = {word: unit for unit, words in _SPELLINGS.items() for word in (unit, *words.split())}
METRES = {"angstrom": 1e-10, "nanometer": 1e-9, "micrometer": 1e-6, "millimeter": 1e-3, "centimeter": 0.01}
METRES |= {"foot": 0.3048, "meter": 1.0, "kilometer": 1000.0}


class Placement(NamedTuple):
    """Columns and rows count from the outer corner of the first pixel, as in GDAL."""

    pixel_size: tuple[float, float] | None = None  # Down and across.
    unit: str | None = None  # As OME-Zarr spells it, or "degree".
    transform: tuple[float, ...] = ()  # x = a column + b row + c, and y = d column + e row + f.
    crs: str = ""  # The coordinate system, as WKT.
    control_points: tuple[tuple[float, ...], ...] = ()  # Row, column, x, y and z.
    rpcs: tuple[tuple[str, str], ...] = ()  # A satellite's camera model, as the items of GDAL's metadata.

    def __bool__(self) -> bool:
        return any(self)

    @property
    def has_position(self) -> bool:
        return bool(self.transform or self.control_points or self.rpcs)

    def regridded(self, to_old: np.ndarray) -> "Placement":
        """Describe the same ground in other pixels, whose (column, row, 1) `to_old` takes to these."""
        size, transform, points = self.pixel_size, self.transform, []
        if size:
            across, down = (size[::-1] @ np.abs(to_old[:2, :2])).tolist()
            size = down, across
        if transform:
            transform = tuple((np.reshape(transform, (2, 3)) @ to_old).ravel().tolist())
        for row, column, *ground in self.control_points:
            column, row, _ = np.linalg.solve(to_old, [column, row, 1]).tolist()
            points.append((row, column, *ground))
        rpcs = _regridded_camera(self.rpcs, to_old)
        return Placement(size, self.unit, transform, self.crs, tuple(points), rpcs)


def _regridded_camera(rpcs: tuple[tuple[str, str], ...], to_old: np.ndarray) -> tuple[tuple[str, str], ...]:
    """Each new axis takes the polynomial of the old one that it runs along. Pixels' middles are whole."""
    old, new, axes = dict(rpcs), dict(rpcs), ("SAMP", "LINE")
    for axis, (*steps, shift) in zip(axes, np.linalg.inv(to_old), strict=False) if rpcs else ():
        source, step = axes[np.argmax(np.abs(steps))], sum(steps)
        offset, scale = (float(old[f"{source}_{key}"].split()[0]) for key in ("OFF", "SCALE"))
        new |= {f"{axis}_{key}": old[f"{source}_{key}"] for key in ("NUM_COEFF", "DEN_COEFF")}
        new |= {f"{axis}_OFF": str((offset + 0.5) * step + shift - 0.5), f"{axis}_SCALE": str(scale * step)}
    return tuple(new.items())


def unit_named(spelling: object) -> str | None:
    return _UNITS.get(str(spelling).lower())


def sized(down: SupportsFloat | str | None, across: SupportsFloat | str, unit: object) -> Placement:
    """Return the placement of pixels of this size, or none if those are not positive numbers."""
    try:
        size = abs(float(down or 0)), abs(float(across))
    except ValueError:
        return Placement()
    return Placement(size, unit_named(unit)) if all(0 < side < math.inf for side in size) else Placement()


def on_grid(transform: tuple[float, ...], unit: object, crs: str = "") -> Placement:
    a, b, _, d, e, _ = transform
    placement = sized(math.hypot(b, e), math.hypot(a, d), unit)
    return placement and placement._replace(transform=tuple(map(float, transform)), crs=crs)
