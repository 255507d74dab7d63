"""Rectangles of images or maps, read by a pass and shrunk where they are read."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from distfrag._data.images.collection import Images
from distfrag._data.images.tiling import Region, Tiling
from distfrag._runtime.blocks import Block
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.passes import gather_pass
from distfrag._views.report.display import PAGE_MEMORY, RENDERING_MEMORY, Tone

_SAMPLES_PER_CELL = 4  # Each way. More would not show.
_BYTES_PER_PIXEL = 40  # Shrinking works in float64.
_BYTES_PER_CELL = 24  # Of a batch of frames, as pieces, whole and as pictures.


class Frame(NamedTuple):
    """A rectangle of an image, of which each `step` by `step` pixels become one cell."""

    image: int
    top: int
    left: int
    height: int
    width: int
    step: int = 1

    @property
    def box(self) -> list[int]:
        return [self.top, self.left, self.height, self.width]

    @property
    def shape(self) -> tuple[int, int]:
        return -(-self.height // self.step), -(-self.width // self.step)

    @property
    def middle(self) -> tuple[int, int]:
        return self.top + self.height // 2, self.left + self.width // 2

    @property
    def n_cells(self) -> int:
        return self.shape[0] * self.shape[1]

    def within(self, side: int) -> "Frame":
        """Return the frame with at most `side` cells each way."""
        return self._replace(step=max(self.step, -(-max(self.height, self.width) // side)))

    def around(self, row: float, column: float, side: int) -> "Frame":
        """Return a square of this frame that holds a point, as near its middle as the borders let it."""
        height, width = min(side, self.height), min(side, self.width)
        top = int(np.clip(row - height // 2, self.top, self.top + self.height - height))
        left = int(np.clip(column - width // 2, self.left, self.left + self.width - width))
        return Frame(self.image, top, left, height, width)

    def region(self, tiling: Tiling) -> Region:
        shape = tiling.whole(self.image).image_shape
        return Region(
            self.image, 1, shape, self.top, self.left, self.top + self.height, self.left + self.width
        )


class Part(NamedTuple):
    """The values (y, x, channel) of a frame that lie in one tile, and where each of its cells starts."""

    values: np.ndarray
    valid: np.ndarray | None
    rows: np.ndarray
    columns: np.ndarray
    step: int

    @classmethod
    def of(cls, values: np.ndarray, valid: np.ndarray | None, down: int, across: int, step: int) -> "Part":
        """`down` and `across` are its distances from the frame's corner."""
        rows, columns = (
            np.arange(-(offset % step), length, step).clip(0)
            for offset, length in zip((down, across), values.shape, strict=False)
        )
        return cls(values, valid, rows, columns, step)


Shrink = Callable[[Part], np.ndarray]


def mean_colours(tone: Tone, part: Part) -> np.ndarray:
    """Return eight-bit cells."""
    if part.step == 1:
        return np.concatenate([tone(part.values[top : top + 256]) for top in range(0, len(part.rows), 256)])
    stride = max(1, part.step // _SAMPLES_PER_CELL)
    cells = part.values[::stride, ::stride][..., tone.bands]
    for axis, starts in enumerate((part.rows // stride, part.columns // stride)):
        counts = np.diff(starts, append=cells.shape[axis]).clip(1)
        cells = np.add.reduceat(cells, starts, axis, np.float64) / counts.reshape(-1, *[1] * (2 - axis))
    return tone.of_bands(cells)


def first_labels(part: Part) -> np.ndarray:
    """Return each cell's first label plus one, or 0 where there is none."""
    at = np.ix_(part.rows, part.columns)
    labels = part.values[..., 0][at].astype(np.int32) + 1
    return labels if part.valid is None else np.where(part.valid[at], labels, 0)


def greatest_values(part: Part) -> np.ndarray:
    """Return each cell's greatest value, so that a small hot place stays in sight."""
    return np.fmax.reduceat(np.fmax.reduceat(part.values[..., 0], part.rows, 0), part.columns, 1)


class _Piece(NamedTuple):
    frame: int
    row: int
    column: int
    cells: np.ndarray


def _pieces(wanted: dict[int, list[tuple[int, Frame, Region]]], shrink: Shrink, block: Block) -> list[_Piece]:
    pieces = []
    for number, frame, region in wanted[block.index]:
        for tile in block.data:
            if not (shared := region.overlap(tile.extent)).n_pixels:
                continue
            at, down, across = shared.within(tile.extent), shared.top - frame.top, shared.left - frame.left
            valid = None if tile.valid is None else tile.valid[at][0]
            cells = shrink(Part.of(tile.pixels[at][0], valid, down, across, frame.step))
            pieces.append(_Piece(number, down // frame.step, across // frame.step, cells))
    return pieces


def plan_frames(images: Images) -> MemoryPlan:
    piece = int(np.minimum(images.tiling.stack_shapes, images.tiling.side).prod(axis=1).max())
    held = int(np.clip(_BYTES_PER_CELL * images.n_pixels, RENDERING_MEMORY, PAGE_MEMORY))
    return plan_memory(
        "the report", driver_bytes=held, task_bytes=images.tiles().block_bytes + _BYTES_PER_PIXEL * piece
    )


def read_frames(images: Images, frames: Sequence[Frame], shrink: Shrink) -> list[np.ndarray]:
    """Return each frame's cells, none negative or NaN. One that lies in two tiles has the greater value."""
    if not frames:
        return []
    wanted = defaultdict(list)
    for number, frame in enumerate(frames):
        region = frame.region(images.tiling)
        for block in images.tiling.blocks_under(region):
            wanted[block].append((number, frame, region))
    parts = gather_pass(
        images.tiles(),
        functools.partial(_pieces, dict(wanted), shrink),
        blocks=sorted(wanted),
        title="reading the images to show",
        minor=True,
        plan=plan_frames(images),
    )
    pieces = [piece for part in parts for piece in part]
    results = [
        np.zeros((*frame.shape, *pieces[0].cells.shape[2:]), pieces[0].cells.dtype) for frame in frames
    ]
    for number, row, column, cells in pieces:
        place = results[number][row : row + cells.shape[0], column : column + cells.shape[1]]
        np.fmax(place, cells, out=place)
    return results
