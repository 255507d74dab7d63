"""The encoders that resize an image to a square view, and describe that: pixels, whitened, networks."""

import dataclasses
import logging
import math
import os
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np

from distfrag._data.images.collection import Images, Tile, Tiles
from distfrag._data.images.maps import PerImage
from distfrag._data.images.sampling import sample_windows
from distfrag._data.images.tiling import tile_side
from distfrag._encoders.encoder import EncoderModel, Grid, Memory
from distfrag._encoders.model import Fit, on_this_device, white_of
from distfrag._encoders.networks.network import Network
from distfrag._encoders.parts import Stored, flatten
from distfrag._encoders.samples import SAMPLED_VALUES, sample_values
from distfrag._encoders.shades import PixelRange, principal_axes
from distfrag._encoders.views import Framing, view_share
from distfrag._encoders.windows import WhitenedWindows, Windows
from distfrag._runtime.errors import InputError
from distfrag._runtime.parameters import is_word, whole_number
from distfrag._runtime.stores.models import DiskForm
from distfrag._runtime.stores.store import digest

GRID_HALO = 64  # What a network sees around each tile of a large image.
_VIEW_VALUES = 2 << 20  # Of the views that are made at once.
_SAMPLED_WINDOWS = 20_000
_WINDOW_SIDE, _GRID_WINDOW_SIDE, _LARGEST_WINDOW_SIDE = 16, 8, 32

_log = logging.getLogger("distfrag")


def _black_and_white(pixels: np.ndarray) -> PixelRange:
    """Return the range of grey or RGB pixels: their type's if they use it, else their own usual range."""
    usual = PixelRange.learn(pixels)
    low, high = float(usual.low.min()), float(usual.high.max())
    fitting = [white for white in (1.0, 255.0, white_of(pixels.dtype)) if white / 4 < high <= white]
    if low >= 0 and fitting:
        low, high = 0.0, fitting[0]
    else:
        _log.info("the encoder sees %.6g as black and %.6g as white", low, high)
    return PixelRange(np.full_like(usual.low, low), np.full_like(usual.high, high))


def _as_colours(pixels: np.ndarray, usual: PixelRange) -> np.ndarray:
    """Return the matrix from bands around their middles to three main components, each of range 1 or less."""
    bands = (pixels - usual.middles) * usual.inverse_spans
    axes = np.pad(principal_axes(bands)[1], [(0, 0), (0, 3)])[:, :3]
    reach = np.quantile(np.abs(bands @ axes), 0.998, axis=0)
    _log.info("the encoder sees the main components of the %d bands as red, green and blue", pixels.shape[1])
    return axes / (2 * np.maximum(reach, reach[0] / 8))  # A faint component is mostly noise.


@dataclass(frozen=True, eq=False)
class ResizingEncoder(EncoderModel):
    """`pixel_range` becomes 0 to 1. Channels that are neither grey nor RGB become three, by `colours`."""

    describer: Annotated[Windows | WhitenedWindows | Network, Stored("describer")]
    colours: Annotated[np.ndarray | None, Stored("colours")] = None

    @property
    def halo(self) -> int:
        return 0

    def disk_form(self) -> DiskForm:
        """The note `encoder` is equal in two stores if their vectors can be compared."""
        form, identity = super().disk_form(), digest(*flatten(self.describer, "").values(), self.colours)
        return form._replace(notes={"encoder": identity, **form.notes})

    @property
    def recipe(self) -> "Resizing":
        return Resizing(self.describer.tag, self.describer, self.fit.settings["seed"])

    def _centred(self, tile: Tile, images: slice) -> np.ndarray:
        """Return float32 pixels around mid-grey, which also stands where there is no data."""
        pixels = tile.pixels[images]
        # Whole lines at a time: NumPy is slow along an axis of three channels.
        middles = np.tile(self.pixel_range.middles, pixels.shape[2]).astype(
            np.result_type(pixels.dtype, np.float32)
        )
        values = (
            (pixels.reshape(-1, len(middles)) - middles).astype(np.float32, copy=False).reshape(pixels.shape)
        )
        return values if tile.valid is None else values * tile.valid[images, ..., None]

    def _finished(self, views: np.ndarray) -> np.ndarray:
        views = views * self.pixel_range.inverse_spans.astype(np.float32)
        return 0.5 + (views if self.colours is None else views @ self.colours.astype(np.float32))

    def _batches(self, tile: Tile, side: int) -> list[slice]:
        count = max(1, _VIEW_VALUES // (side**2 * max(3, self.n_channels)))
        return [slice(first, first + count) for first in range(0, tile.core.n_images, count)]

    def _vectors(self, shares: np.ndarray) -> np.ndarray:
        return shares if shares.ndim == 2 else self.describer.vectors(self._finished(shares))

    def share(self, tile: Tile) -> np.ndarray:
        """Whole images give their vectors at once, since their views would take far more memory."""
        side, framing, core, parts = self.describer.side, self.describer.framing, tile.core, []
        for images in self._batches(tile, side):
            views = view_share(
                self._centred(tile, images), (core.top, core.left), core.image_shape, side, framing
            )
            parts.append(self._vectors(views) if core.is_whole else views)
        return np.concatenate(parts)

    @property
    def vector(self) -> PerImage:
        n_values = self.recipe.n_values(self.n_channels)
        return PerImage((n_values,), np.float32, np.add, on_this_device(self._vectors))

    def grid(self, tile: Tile) -> Grid:
        """A large image's last tiles are mirrored out to the full size, to be seen at the same scale."""
        side, framing = self.describer.grid_side, Framing(self.describer.framing.is_cubic)
        full = max(tile_side(self.n_channels) + 2 * GRID_HALO, *tile.extent.shape[1:])
        height, width = shape = tile.core.image_shape if tile.core.is_whole else (full, full)
        padding = [(0, 0), (0, height - tile.extent.shape[1]), (0, width - tile.extent.shape[2]), (0, 0)]
        views = (
            view_share(
                np.pad(self._centred(tile, images), padding, "symmetric"), (0, 0), shape, side, framing
            )
            for images in self._batches(tile, side)
        )
        return Grid(
            tile, np.concatenate([self.describer.grids(self._finished(each)) for each in views]), shape
        )

    def whitened(self, images: Images, rng: np.random.Generator) -> Self:
        """Return the encoder of pixels with a whitening, which is learned from windows of the images."""
        side = self.describer.side
        if not len(windows := sample_windows(images, _SAMPLED_WINDOWS, side, rng)[0]):
            raise InputError(f"no sampled window of {side}x{side} is free of nodata; lower `size`")
        rows = self._finished(windows - self.pixel_range.middles).reshape(len(windows), -1)
        return dataclasses.replace(self, describer=WhitenedWindows.learn(side, rows))


@dataclass(frozen=True)
class Resizing:
    """The `Recipe` of a `ResizingEncoder`. Before a fit, the describer of "whitened" is plain `Windows`."""

    tag: str
    describer: Windows | Network
    seed: int

    @classmethod
    def named(cls, name: object, size: int | None, seed: int, *, for_grids: bool = False) -> Self:
        size = None if size is None else whole_number("size", size, 2)
        if not isinstance(name, str | os.PathLike):
            raise InputError(f"`encoder` must be a name, such as 'dinov2', or a folder, not {name!r}")
        if name not in (Windows.tag, WhitenedWindows.tag):
            return cls(Network.tag, Network.named(os.fspath(name), size, for_grids=for_grids), seed)
        if size is not None and size > _LARGEST_WINDOW_SIDE:
            raise InputError(f"a window of {name} is at most {_LARGEST_WINDOW_SIDE} wide; lower `size`")
        return cls(str(name), Windows(size or (_GRID_WINDOW_SIDE if for_grids else _WINDOW_SIDE)), seed)

    def settings(self) -> dict[str, Any]:
        settings = {"encoder": self.tag, "size": self.describer.side, "seed": self.seed}
        if isinstance(self.describer, Network):
            settings |= {"encoder": self.describer.weights.name, "weights": self.describer.weights.sha256}
        return settings

    def n_values(self, n_channels: int) -> int:
        return self.describer.n_values(1 if n_channels == 1 else 3)

    def grid_shape(self, n_channels: int) -> tuple[int, ...]:
        return self.describer.grid_shape(1 if n_channels == 1 else 3)

    def _memory(self, tiles: Tiles, side: int, result_bytes: int) -> Memory:
        n_channels, own = max(3, tiles.images.n_channels), self.describer.memory
        views = 16 * min(max(_VIEW_VALUES, side**2 * n_channels), len(tiles.images) * side**2 * n_channels)
        pixels = 12 * tiles.block_pixels * tiles.images.n_channels
        return Memory(own.process, own.task + tiles.block_bytes + pixels + views + result_bytes)

    def memory(self, images: Images) -> Memory:
        most_images = int(np.diff(images.tiling.group_starts).max())
        return self._memory(
            images.tiles(), self.describer.side, 12 * most_images * self.n_values(images.n_channels)
        )

    def grid_memory(self, images: Images) -> Memory:
        """Return what a pass needs that takes the grid of one image at a time."""
        grid_bytes = 16 * math.prod(self.grid_shape(images.n_channels))
        return self._memory(images.tiles(GRID_HALO), self.describer.grid_side, grid_bytes)

    def plan_fit(self, images: Images) -> None:
        if self.tag == WhitenedWindows.tag:
            images.require_size(self.describer.side, "lower `size`, or leave that image out")
        windows = (
            _SAMPLED_WINDOWS * self.describer.side**2 if self.tag == WhitenedWindows.tag else SAMPLED_VALUES
        )
        self.memory(images).plan(
            "fitting the encoder", driver=24 * windows * images.n_channels, cure="lower `size`"
        )

    def fit(self, images: Images) -> ResizingEncoder:
        rng, colours, n_channels = np.random.default_rng([self.seed, 0]), None, images.n_channels
        if images.dtype == np.uint8 and n_channels in (1, 3):
            pixel_range = PixelRange(np.zeros(n_channels), np.full(n_channels, 255.0))
        elif n_channels in (1, 3):
            pixel_range = _black_and_white(sample_values(images, rng))
        else:
            pixel_range = PixelRange.learn(pixels := sample_values(images, rng))
            colours = _as_colours(pixels, pixel_range)
        model = ResizingEncoder(Fit.on(images, self.settings()), pixel_range, self.describer, colours)
        return model.whitened(images, rng) if self.tag == WhitenedWindows.tag else model


def grid_encoder(name: object, size: int | None, seed: int) -> Resizing | None:
    """Return the recipe that an `encoder` of segments or novelty names. For words, they learn their own."""
    if not is_word(name, "words"):
        return Resizing.named(name, size, seed, for_grids=True)
    if size is not None:
        raise InputError("`size` does not apply to `encoder='words'`; leave it out, or name a network")
    return None
