"""A fitted segmenter: each bin is evidence for each segment, and neighbouring cells settle on one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import softmax

from distfrag._answers.segments.cues import WORD_SIZE, ByCue, Cues
from distfrag._data.images.collection import Images, Tile
from distfrag._encoders.cell_kernels import add_table_rows
from distfrag._encoders.encoder import Grid
from distfrag._encoders.model import PixelModel
from distfrag._encoders.parts import Stored
from distfrag._encoders.planes import Plane, block_sums, blurred, cell_middles, enlarged, rounded_box
from distfrag._encoders.resizing import GRID_HALO, ResizingEncoder
from distfrag._encoders.shades import SPAN
from distfrag._encoders.visits import one_image
from distfrag._encoders.windows import WhitenedWindows
from distfrag._runtime.memory import MemoryPlan

_ROUNDS = 5
_PULL = 10  # In log odds: of neighbours that all agree, and the most that a cell's own evidence counts.
_LEAST_SAY = np.float32(0.1)  # Of a cell without words.
_SPREADING_STEPS = 60
_POOLED = 3  # The side of a square of whitened windows.
_EDGE = 0.05  # Of the pixels' range: a step in colour that lets a quarter as much of the odds through.
_FIRST_CERTAINTY = 4  # A window's mean evidence is surer than the small patch's that the table is for.


@dataclass(frozen=True)
class CellGrid:
    """The lengths that follow from `window`. Evidence is gathered in square cells, about 8 to a window."""

    window: Annotated[int, Stored("window")]

    @property
    def side(self) -> int:
        """Of a cell, in pixels. It is even, for the cues at half the resolution."""
        return 2 * max(1, round(self.window / 16))

    @property
    def span(self) -> int:
        """Of a window, in cells."""
        return round(self.window / self.side)

    @property
    def reach(self) -> int:
        """How many cells away a neighbour may be."""
        return round(3 * self.span / 8)

    def halo(self, word_size: int, has_vectors: bool = False) -> int:
        cells = self.span // 2 + _ROUNDS * self.reach + 2
        return GRID_HALO if has_vectors else cells * self.side + max(word_size // 2, WORD_SIZE + 1)

    def coverage(self, plane: Plane) -> np.ndarray:
        """Return the share of each cell (n, y, x) that has data."""
        return block_sums(plane.valid, self.side, np.float32) / np.float32(self.side**2)


def _shares(log_odds: np.ndarray) -> np.ndarray:
    """A softmax over the first axis, with (1 + x/8)^8 for exp(x), whose bits depend on the processor."""
    odds = np.maximum((log_odds - log_odds.max(axis=0)) * np.float32(1 / 8) + 1, 0)
    for _ in range(3):
        odds *= odds
    odds /= sum(odds)
    return odds


def _spread(shares: np.ndarray, colours: Plane) -> np.ndarray:
    """Let shares (segment, n, y, x) flow between cells of like colour, so that borders settle on edges."""
    values, flows = colours.shades / np.float32(_EDGE * SPAN), []
    for axis in (1, 2):
        has_data = np.diff(colours.valid.astype(np.int8), axis=axis) == 0
        flows.append(
            np.float32(0.24)
            * has_data
            / np.square(1 + 3 * np.square(np.diff(values, axis=axis)).mean(axis=3))
        )
    for _ in range(_SPREADING_STEPS):
        down, across = flows[0] * np.diff(shares, axis=2), flows[1] * np.diff(shares, axis=3)
        shares[:, :, :-1] += down
        shares[:, :, 1:] -= down
        shares[..., :-1] += across
        shares[..., 1:] -= across
    return shares


class Scene(NamedTuple):
    """All that a model sees of a tile. `middles` are the rows and columns of the image at its cells."""

    bins: ByCue
    coverage: np.ndarray
    middles: tuple[np.ndarray, np.ndarray]
    colours: Plane | None
    vectors: Grid | None


@dataclass(frozen=True, eq=False)
class VectorEvidence:
    """An encoder, and the main `axes` (value, axis) of its vectors."""

    encoder: Annotated[ResizingEncoder, Stored("encoder")]
    axes: Annotated[np.ndarray, Stored("axes")]

    def components(self, grid: Grid) -> Grid:
        """Whitened windows change sign within one texture, so their local strength on each axis counts."""
        values = grid.vectors @ self.axes
        if isinstance(self.encoder.describer, WhitenedWindows):
            values = ndimage.uniform_filter(np.abs(values), _POOLED, axes=(1, 2))
        return grid._replace(vectors=values)


@dataclass(frozen=True, eq=False)
class SegmentModel(PixelModel):
    """`table` (feature, segment) and `bias` (segment,) give log odds from the features of a small patch.

    Those are its share of each bin, and then the components of an encoder's `vectors`. `told_by` says in
    words what the segments were found by. `values` are the labels that a user gave them.
    """

    cues: Annotated[Cues, Stored("cues")]
    grid: Annotated[CellGrid, Stored("grid")]
    table: Annotated[np.ndarray, Stored("table")]
    bias: Annotated[np.ndarray, Stored("bias")]
    told_by: Annotated[str, Stored("told_by")]
    vectors: Annotated[VectorEvidence | None, Stored("vectors")] = None
    values: Annotated[np.ndarray | None, Stored("values")] = None

    @property
    def halo(self) -> int:
        return self.grid.halo(self.cues.fine.size, self.vectors is not None)

    @property
    def encoder(self) -> ResizingEncoder | None:
        return None if self.vectors is None else self.vectors.encoder

    def scene(self, tile: Tile, vectors: Grid | None = None) -> Scene:
        """Pass the encoder's grid of the tile if it is at hand."""
        side, colours = self.grid.side, None
        plane = Plane.of(tile, self.pixel_range(tile.pixels), side)
        if self.vectors is not None:
            vectors = self.vectors.components(vectors or self.vectors.encoder.grid(tile))
            colours = plane.reduced(side)
        return Scene(
            self.cues.bins(plane), self.grid.coverage(plane), cell_middles(tile, side, side), colours, vectors
        )

    def _evidence(self, bins: ByCue, coverage: np.ndarray, bias: np.ndarray) -> np.ndarray:
        cells = coverage[..., None] * bias
        for cue_bins, rows in zip(bins, self.cues.split(self.table, 0), strict=True):
            add_table_rows(cue_bins, rows / np.float32(cue_bins.size // coverage.size), cells)
        # At a border there is colour but no word, and one cue alone misleads: let the neighbours decide.
        with_words = block_sums(bins.contrast >= 0, self.grid.side, np.float32) / np.float32(
            self.grid.side**2
        )
        return np.multiply(np.moveaxis(cells, 3, 0), np.maximum(with_words, _LEAST_SAY), order="C")

    def log_odds(self, scene: Scene) -> np.ndarray:
        """Return (segment, n, y, x) for the cells, once neighbours have come to agree.

        Counts are sharp but noisy, so they take mean-field rounds of a Potts model. An encoder's vectors are
        steady but coarse, so their odds are spread up to the edges in the image.
        """
        if scene.vectors is not None and scene.colours is not None:
            counts = blurred(
                self._evidence(scene.bins, scene.coverage, 0 * self.bias), rounded_box(self.grid.span // 2)
            )
            odds = np.moveaxis(scene.vectors.vectors @ self.table[sum(self.cues.sizes) :] + self.bias, 3, 0)
            shares = softmax(counts + scene.vectors.interpolated(odds, *scene.middles), axis=0)
            return np.log(np.maximum(_spread(shares, scene.colours), 1e-9))
        evidence = self._evidence(scene.bins, scene.coverage, self.bias)
        log_odds = _FIRST_CERTAINTY * blurred(evidence, rounded_box(self.grid.span // 2))
        own = np.maximum(evidence - evidence.max(axis=0), -_PULL)
        own = (own + blurred(own, np.ones(3))) / 2
        for _ in range(_ROUNDS):
            log_odds = own + _PULL * blurred(_shares(log_odds) * scene.coverage, rounded_box(self.grid.reach))
        return log_odds

    def labels(self, tile: Tile) -> np.ndarray:
        # A grid is far larger than a small image, so those are taken one at a time.
        images = range(tile.core.first_image, tile.core.images.stop)
        parts = [tile] if self.vectors is None else [one_image(tile, image) for image in images]
        side = self.grid.side
        found = np.concatenate(
            [enlarged(each, self.log_odds(self.scene(each)), side, side)[1] for each in parts]
        )
        return found if self.values is None else self.values.astype(np.int16)[found]

    def labeller(self, images: Images, plan: MemoryPlan) -> Callable[[Tile], np.ndarray]:
        return self.on_scale(images, self.labels)
