"""The measures that need no network: how far windows are from the normal words, grain, and lines."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy import ndimage

from distfrag._encoders.cell_kernels import add_bends
from distfrag._encoders.parts import Stored
from distfrag._encoders.planes import Plane, block_sums, blurred, rounded_box
from distfrag._encoders.shades import SPAN, PixelRange, as_shades
from distfrag._encoders.words.vocabulary import Vocabulary
from distfrag._runtime.kernels import portable_math

CELL = 4  # Pixels. Evidence is gathered in cells of this side, and interpolated between them.
WORD_SIZE = 7
# By reduction of the image: the radius, in cells, over which windows' distances are averaged.
RADII = {1: 1, 2: 2, 4: 2, 8: 3}
STEP = max(RADII)
_SURROUND, _LOOK = 12, 3  # Radii in cells.
HALO = (_SURROUND + max(RADII.values()) + 4) * CELL + (WORD_SIZE // 2 + 2) * STEP
_LINE_DIRECTIONS, _LINE_LENGTH, _LINE_WIDTH, _LINE_RADIUS, _LINE_SURROUND = 8, 3, 0.8, 7, 10  # In cells.
_LEAST_LINE = 2  # In shades.
_DARK_SHARE = 0.03  # Of the brightest usual value. It is added before logs, or noise in the dark would rule.
_LEAST_RATIO = 0.1
_SHADES_TO_A_LOG = 320
_BEND_REDUCTIONS = (1, 2, 4)
_LEAST_BEND = 8  # In shades: about what rounding to 8 bits causes.


@dataclass(frozen=True, eq=False)
class LogScale:
    """Logs of pixels, so that a change of exposure only shifts them. `zeros` is black, in shades.

    Channels that have negative values are not amounts of light; `zeros` is then empty, and no log is taken.
    """

    zeros: Annotated[np.ndarray, Stored("zeros")]

    @classmethod
    def of(cls, pixel_range: PixelRange) -> Self:
        low, high = pixel_range.low, pixel_range.high
        if (low < 0).any():
            return cls(np.empty(0))
        zeros = -np.rint(((low + high) / 2 + _DARK_SHARE * high) * pixel_range.gains + 1e-3)
        return cls(np.where(low < high, zeros, -SPAN * SPAN))

    def __call__(self, plane: Plane) -> Plane:
        if not len(self.zeros):
            return plane
        darkest = 1 + SPAN / 2 / self.zeros
        gain = SPAN / portable_math.log((2 - darkest) / darkest).max()
        logs = portable_math.log(np.maximum(1 - plane.shades / self.zeros, darkest / 4))
        return Plane(as_shades(np.multiply(logs, gain, out=logs)), plane.valid)


@dataclass(frozen=True, eq=False)
class NormalWords:
    """A vocabulary, and the `usual` distance of each word's windows from it."""

    vocabulary: Annotated[Vocabulary, Stored("vocabulary")]
    usual: Annotated[np.ndarray, Stored("usual")]

    def ratios(self, shades: np.ndarray) -> np.ndarray:
        words, distances = self.vocabulary.distances(shades)
        return distances / self.usual[words]


def _in_cells(values: np.ndarray, reduction: int) -> np.ndarray:
    """Average or repeat the values (n, y, x) of a reduced plane, so that there is one for each cell."""
    if reduction > CELL:
        return values.astype(np.float32).repeat(reduction // CELL, 1).repeat(reduction // CELL, 2)
    return block_sums(values, CELL // reduction, np.float32) / np.float32((CELL // reduction) ** 2)


@dataclass(frozen=True)
class Excess:
    """By how much the windows of each cell (n, y, x) are farther than usual from their words.

    `total` is that excess times `coverage`, the share of the cell's windows that are free of nodata.
    """

    total: np.ndarray
    coverage: np.ndarray

    @classmethod
    def of(cls, plane: Plane, words: NormalWords, reduction: int) -> Self:
        excess = plane.centered(words.ratios(plane.shades) - 1, words.vocabulary.size, np.nan)
        found = ~np.isnan(excess)
        return cls(_in_cells(np.where(found, excess, 0), reduction), _in_cells(found, reduction))

    def mean_ratio(self, radius: int) -> np.ndarray:
        """Return the local mean of distance over usual distance. It tends to 1 where windows are few."""
        weights = rounded_box(radius)
        return 1 + blurred(self.total, weights) / np.sqrt(np.maximum(blurred(self.coverage, weights), 1e-6))

    def standing_out(self, radius: int) -> np.ndarray:
        """Discount the ratio by half of its surroundings': a grainy or glossy area is not yet a defect."""
        return 2 * self.mean_ratio(radius) / (1 + self.mean_ratio(_SURROUND))


def local_means(totals: np.ndarray, coverage: np.ndarray, radius: int) -> np.ndarray:
    weights = rounded_box(radius)
    return blurred(totals, weights) / np.maximum(blurred(coverage, weights), 1e-6)


def colour_means(colours: Plane, radius: int = _LOOK) -> np.ndarray:
    totals = np.moveaxis(colours.shades * colours.valid[..., None], 3, 0).astype(np.float32)
    return local_means(totals, colours.valid.astype(np.float32), radius) / np.float32(_SHADES_TO_A_LOG)


class Descriptions(NamedTuple):
    """Values (n, y, x, value) for each cell, which show flaws whose every window is a normal one.

    `look` is the colour nearby, and the distances from the words. `grain` is the amount of detail in
    the wider area, in four directions at three resolutions. `change` is how the colour and that detail
    nearby differ from the wider area's. The values are logs, or shades on a like scale.
    """

    look: np.ndarray
    grain: np.ndarray
    change: np.ndarray

    @classmethod
    def of(cls, colours: Plane, mixed: Mapping[int, Plane], excesses: Sequence[Excess]) -> Self:
        ratios = [local_means(each.total, each.coverage, _LOOK) + (1 + _LEAST_RATIO) for each in excesses]
        look = [colour_means(colours, _LOOK), portable_math.log(ratios)]
        grain, change = [], [colour_means(mixed[CELL], _LOOK) - colour_means(mixed[CELL], _SURROUND)]
        for reduction in _BEND_REDUCTIONS:
            sums = np.zeros((5, *colours.valid.shape), np.float32)
            add_bends(mixed[reduction].shades, mixed[reduction].valid, sums)
            bends, counts = sums[:4], sums[4]
            near, far = (local_means(bends, counts, radius) + _LEAST_BEND for radius in (_LOOK, _SURROUND))
            grain.append(portable_math.log(far))
            change.append(portable_math.log(near / far) * (blurred(counts, rounded_box(_LOOK)) > 0))
        parts = (np.concatenate(each, dtype=np.float32) for each in (look, grain, change))
        return cls(*(np.moveaxis(each, 0, 3) for each in parts))


@dataclass(frozen=True, eq=False)
class NormalCells:
    """Words for one of the `Descriptions`, which is first brought to shades by `centers` and `gains`."""

    centers: Annotated[np.ndarray, Stored("centers")]
    gains: Annotated[np.ndarray, Stored("gains")]
    words: Annotated[NormalWords, Stored("words")]

    def ratios(self, described: np.ndarray) -> np.ndarray:
        return self.words.ratios(as_shades((described - self.centers) * self.gains))


def window_measures(
    excesses: Sequence[Excess], described: Descriptions, cells: Sequence[NormalCells]
) -> np.ndarray:
    """Return (measure, n, y, x): one for each resolution, and one for each description of the cells."""
    return np.array(
        [*map(Excess.standing_out, excesses, RADII.values()), *map(NormalCells.ratios, cells, described)]
    )


@functools.cache
def _line_filters() -> list[np.ndarray]:
    """Return second derivatives across a short line in each direction, as whole numbers."""
    rows, columns = np.mgrid[-_LINE_RADIUS : _LINE_RADIUS + 1, -_LINE_RADIUS : _LINE_RADIUS + 1]
    filters = []
    for angle in np.arange(_LINE_DIRECTIONS) * np.pi / _LINE_DIRECTIONS:
        along = (columns * np.cos(angle) + rows * np.sin(angle)) / _LINE_LENGTH
        across = (rows * np.cos(angle) - columns * np.sin(angle)) / _LINE_WIDTH
        bell = np.exp(-(along**2 + across**2) / 2)
        filters.append(np.rint(16 * bell * (across**2 - np.average(across**2, weights=bell))))
    return filters


def line_strengths(logs: Plane) -> np.ndarray:
    """Return (2 * direction, n, y, x): how dark, and how bright, a line is for the detail around it.

    A crack or a scratch is faint in any one window, but long.
    """
    coverage = logs.valid.astype(np.float32)
    grey = logs.shades.sum(axis=3, dtype=np.float32) / logs.shades.shape[3] * coverage
    detail = (grey - local_means(grey, coverage, _LOOK)) * coverage
    dark = np.array(
        [
            ndimage.correlate(detail, each[None], mode="constant") / np.float32(np.abs(each).sum())
            for each in _line_filters()
        ]
    )
    dark /= local_means(sum(np.abs(dark)) / len(dark) * coverage, coverage, _LINE_SURROUND) + _LEAST_LINE
    return np.concatenate([dark, -dark])
