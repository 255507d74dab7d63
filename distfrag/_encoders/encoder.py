"""The one interface of encoders: a tile of an image to a grid of vectors, and an image to one."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from distfrag._data.images.collection import Images, Tile
from distfrag._data.images.maps import PerImage, map_images
from distfrag._data.images.method import Values
from distfrag._data.images.tiling import Region
from distfrag._encoders.model import PixelModel
from distfrag._encoders.planes import interpolated
from distfrag._runtime.limits import has_workers, thread_count
from distfrag._runtime.memory import MemoryPlan, plan_memory


def whole_tile(pixels: np.ndarray, valid: np.ndarray | None = None) -> Tile:
    """Return pixels (n, y, x, channel) as images of their own."""
    count, height, width = pixels.shape[:3]
    region = Region(0, count, (height, width), 0, 0, height, width)
    return Tile(pixels, valid, region, region)


class Grid(NamedTuple):
    """Float32 `vectors` (image, row, column, value) for equal cells over `shape` pixels.

    The cells start at the corner of the tile's extent, and may reach past its end.
    """

    tile: Tile
    vectors: np.ndarray
    shape: tuple[int, int]

    @property
    def middles(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and the columns of the image at the cells' middles."""
        corner, counts = (self.tile.extent.top, self.tile.extent.left), self.vectors.shape[1:3]
        rows, columns = (
            start + (2 * np.arange(count) + 1) * length // (2 * count)
            for start, length, count in zip(corner, self.shape, counts, strict=True)
        )
        return rows, columns

    @property
    def is_own(self) -> np.ndarray:
        """Which cells (image, row, column) have their middle in the tile's core, and data there."""
        (rows, columns), core, extent = self.middles, self.tile.core, self.tile.extent
        inside = np.outer(
            (rows >= core.top) & (rows < core.bottom), (columns >= core.left) & (columns < core.right)
        )
        if (valid := self.tile.valid) is None:
            return np.broadcast_to(inside, self.vectors.shape[:3])
        return inside & valid.take(rows - extent.top, 1, mode="clip").take(
            columns - extent.left, 2, mode="clip"
        )

    def interpolated(self, values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return values (..., row, column) of the cells at some rows and columns of the image."""
        down, across = np.divide(self.vectors.shape[1:3], self.shape)
        return interpolated(
            values, (rows - self.tile.extent.top) * down, (columns - self.tile.extent.left) * across
        )


@dataclass(frozen=True, eq=False)
class EncoderModel(PixelModel):
    """A fitted encoder. Its members are words, pixels, whitened windows and networks."""

    @abstractmethod
    def grid(self, tile: Tile) -> Grid:
        """Return a vector for each cell of the tile."""

    @abstractmethod
    def share(self, tile: Tile) -> np.ndarray:
        """Return what the tile's core adds to the vector of each of its images."""

    @property
    @abstractmethod
    def vector(self) -> PerImage:
        """How the shares of an image's tiles become its vector."""


@dataclass(frozen=True)
class Memory:
    """What an encoder holds in each `process` that runs it, and what each `task` needs."""

    process: int = 0
    task: int = 0

    def plan(self, what: str, *, driver: int = 0, task: int = 0, cure: str = "") -> MemoryPlan:
        """Plan work that needs this memory and some more. A worker's threads share one network."""
        copy = self.process // thread_count() if has_workers() else 0
        return plan_memory(
            what, driver_bytes=self.process + driver, task_bytes=copy + self.task + task, cure=cure
        )


class Recipe(Protocol):
    """An encoder before its fit: its checked settings, and what it will need."""

    def settings(self) -> dict[str, Any]: ...

    def plan_fit(self, images: Images) -> None: ...

    def fit(self, images: Images) -> EncoderModel: ...

    def n_values(self, n_channels: int) -> int:
        """Return the length of an image's vector."""

    def memory(self, images: Images) -> Memory:
        """Return what a pass for vectors needs, or refuse images that are too small."""


def plan_vectors(recipe: Recipe, images: Images) -> MemoryPlan:
    return recipe.memory(images).plan("encoding the images", cure="lower `size`")


def encode(model: EncoderModel, recipe: Recipe, images: Images) -> Values:
    """Return a float32 vector for each image."""
    plan, work = plan_vectors(recipe, images), model.on_scale(images, model.share)
    return map_images(images.tiles(model.halo), work, model.vector, title="features", plan=plan)
