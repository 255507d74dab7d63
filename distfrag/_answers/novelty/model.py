"""A fitted detector: measures of how unusual each cell is, one heat from them all, and a threshold."""

import dataclasses
import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from distfrag._answers.novelty.centers import NormalVectors
from distfrag._answers.novelty.measures import (
    CELL,
    HALO,
    RADII,
    STEP,
    Descriptions,
    Excess,
    LogScale,
    NormalCells,
    NormalWords,
    colour_means,
    line_strengths,
    local_means,
    window_measures,
)
from distfrag._answers.novelty.places import Evidence, Places
from distfrag._data.images.collection import Images, Tile
from distfrag._data.images.maps import PerImage
from distfrag._encoders.model import PixelModel
from distfrag._encoders.parts import Stored
from distfrag._encoders.planes import Plane, cell_middles, enlarged
from distfrag._encoders.resizing import GRID_HALO
from distfrag._encoders.shades import Mixer
from distfrag._runtime.errors import InputError
from distfrag._runtime.kernels import portable_math

_WIDE = len(Descriptions._fields) - 1  # So many descriptions are of a wide area: the look, and the grain.


@dataclass(frozen=True, eq=False)
class Thermometer:
    """Puts the measures on one scale by their peaks in normal images, since a score is a peak too.

    Each has its `typical` value, the `usual_peak` above that, and the `spread` of the peaks' logs. Heat is
    the length of their log excesses, as a mean square over the cells within `radius`.
    """

    typical: Annotated[np.ndarray, Stored("typical")]
    usual_peak: Annotated[np.ndarray, Stored("usual_peak")]
    spread: Annotated[np.ndarray, Stored("spread")]
    radius: Annotated[int, Stored("radius")] = 0

    def heat(self, found: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """An excess rises from 0 at a usual peak, with the corner rounded off."""
        total = np.zeros(found.shape[1:])
        for each, typical, peak, spread in zip(
            found, self.typical, self.usual_peak, self.spread, strict=True
        ):
            eighth_power = np.square(np.square(np.square(np.maximum(each - typical, 0, dtype=float) / peak)))
            total += np.square(portable_math.log(1 + eighth_power) / (8 * spread))
        if self.radius:
            total = local_means(total * valid, valid.astype(float), self.radius)
        return np.sqrt(total)


def _higher(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of two peaks of an image return the higher, or else the earlier."""
    return min(first, second, key=lambda peak: (-peak[0, 0], *peak[0, 1:]))


def _height(peaks: np.ndarray) -> np.ndarray:
    return np.where(np.isinf(peaks[:, 0]), np.nan, peaks[:, 0])


def _place(peaks: np.ndarray) -> np.ndarray:
    return peaks[:, 1:]


def _is_above(threshold: float, peaks: np.ndarray) -> np.ndarray:
    return peaks[:, 0] > threshold


# These are made of peaks (image, 3): the greatest heat, and its row and column.
SCORE = PerImage((), np.float64, _higher, _height)
PEAK = PerImage((2,), np.int64, _higher, _place)


def require_mask_shape(mask: np.ndarray | None, images: Images) -> None:
    if mask is not None and len(
        others := np.flatnonzero((images.tiling.stack_shapes != mask.shape).any(axis=1))
    ):
        name, shape = (
            images.name(images.tiling.stack_starts[others[0]]),
            images.tiling.stack_shapes[others[0]],
        )
        raise InputError(
            "the mask is {}x{}, but {} is {}x{}; ".format(*mask.shape, name, *shape)
            + "give a `mask` of the images' size, and images of one size"
        )


def masked(tile: Tile, mask: np.ndarray | None) -> Tile:
    """Return the tile with no data where the mask is true."""
    if mask is None:
        return tile
    valid = np.broadcast_to(~mask[tile.extent.rows, tile.extent.columns], tile.extent.shape)
    valid = valid & (True if tile.valid is None else tile.valid)
    return dataclasses.replace(tile, pixels=tile.pixels * valid[..., None], valid=valid)


def _in_core(tile: Tile, cells: np.ndarray) -> np.ndarray:
    heat = enlarged(tile, cells[None], CELL, STEP)[0]
    return heat if tile.valid is None else np.where(tile.crop(tile.valid), heat, np.nan)


def _added(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Scale the sum of two heats to peak at the sum of their peaks, since each sees its own flaws."""
    total = first + second
    one, other, both = (np.fmax.reduce(each, axis=(1, 2), keepdims=True) for each in (first, second, total))
    return total * ((one + other) / np.where(both > 0, both, 1))


@dataclass(frozen=True, eq=False)
class NoveltyModel(PixelModel):
    """What is normal is known by `words` and `cells`, and perhaps by the `vectors` of another encoder.

    `words` has a member for each of the first `RADII`. Models of format 2 have nothing after `thermometer`.
    Early ones of format 3 have `vectors` in place of `words`, as the thermometer's first measure.
    `normal_scores` are those of held-out normal images, from which `threshold` is taken.
    """

    log_scale: Annotated[LogScale, Stored("log_scale")]
    mixer: Annotated[Mixer, Stored("mixer")]
    words: Annotated[tuple[NormalWords, ...], Stored("words")]
    cells: Annotated[tuple[NormalCells, ...], Stored("cells")]
    thermometer: Annotated[Thermometer, Stored("thermometer")]
    places: Annotated[Places | None, Stored("places")] = None
    vectors: Annotated[NormalVectors | None, Stored("vectors")] = None
    mask: Annotated[np.ndarray | None, Stored("mask")] = None
    normal_scores: Annotated[np.ndarray | None, Stored("normal_scores")] = None
    threshold: Annotated[float | None, Stored("threshold")] = None

    @property
    def halo(self) -> int:
        return HALO if self.words else GRID_HALO

    def required_threshold(self) -> float:
        if self.threshold is None:
            raise InputError("this model has no threshold; fit it again, on at least two normal images")
        return self.threshold

    @property
    def suspect(self) -> PerImage:
        return PerImage((), np.bool_, _higher, functools.partial(_is_above, self.required_threshold()))

    def logs(self, tile: Tile, reductions: Iterable[int]) -> dict[int, Plane]:
        plane = Plane.of(tile, self.pixel_range(tile.pixels), STEP)
        return {reduction: self.log_scale(plane.reduced(reduction)) for reduction in reductions}

    def mixed(self, logs: dict[int, Plane]) -> dict[int, Plane]:
        return {reduction: each.mixed(self.mixer) for reduction, each in logs.items()}

    def _window_measures(self, logs: dict[int, Plane]) -> np.ndarray:
        mixed = self.mixed(logs)
        excesses = list(map(Excess.of, mixed.values(), self.words, RADII))
        return window_measures(excesses, Descriptions.of(logs[CELL], mixed, excesses), self.cells)

    def evidence(self, tile: Tile) -> Evidence:
        """Return all but the distances of `vectors`, for a tile that is `masked`."""
        logs = self.logs(tile, RADII if self.words else [CELL])
        colours = logs[CELL].mixed(self.mixer)
        wide = detail = lines = np.empty((0, *colours.valid.shape), np.float32)
        if self.words:
            windows, wide, change = np.split(
                self._window_measures(logs), [len(self.words), len(self.words) + _WIDE]
            )
            detail, lines = np.concatenate([windows, change]), line_strengths(logs[CELL])
        middles = cell_middles(tile, CELL, STEP)
        return Evidence(tile.core, middles, colours.valid, wide, detail, lines, colour_means(colours))

    def heat(self, tile: Tile) -> np.ndarray:
        """Return the heat of the tile's core, with NaN where it has no data or is masked."""
        tile = masked(tile, self.mask)
        if self.places is None:
            logs = self.logs(tile, RADII)
            return _in_core(tile, self.thermometer.heat(self._window_measures(logs), logs[CELL].valid))
        evidence = self.evidence(tile)
        found = self.places.measures(evidence)
        if self.vectors is None:
            return _in_core(tile, self.thermometer.heat(found, evidence.valid))
        far = self.vectors.measure(tile, evidence)
        if not self.words:
            return _in_core(tile, self.thermometer.heat(np.concatenate([far[None], found]), evidence.valid))
        return _added(_in_core(tile, far), _in_core(tile, self.thermometer.heat(found, evidence.valid)))

    def results(self, tile: Tile) -> dict[str, np.ndarray]:
        """Return the core's heat, and each image's peak in it."""
        heat = self.heat(tile)
        counted = np.where(np.isnan(heat), -np.inf, heat)
        rows, columns = np.divmod(counted.reshape(len(heat), -1).argmax(axis=1), heat.shape[2])
        highest = counted[np.arange(len(heat)), rows, columns]
        peaks = np.column_stack([highest, rows + tile.core.top, columns + tile.core.left])
        return {"heat": heat, "score": peaks, "peak": peaks, "suspect": peaks}

    def peaks(self, tile: Tile) -> np.ndarray:
        return self.results(tile)["peak"]
