"""Pixels and whitened windows as the last step of an encoder, from square views to vectors."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from distfrag._data.rows.whitening import Whitening
from distfrag._encoders.encoder import Memory
from distfrag._encoders.parts import Stored
from distfrag._encoders.views import Framing

_ACROSS = 32  # Windows along each side of a grid.


@dataclass(frozen=True, eq=False)
class Windows:
    """An image's vector is the image as one window of `side`. A grid is a larger view, cut into windows."""

    tag: ClassVar[str] = "pixels"
    framing: ClassVar[Framing] = Framing()
    memory: ClassVar[Memory] = Memory()

    side: Annotated[int, Stored("side")]

    @property
    def grid_side(self) -> int:
        return _ACROSS * self.side

    def n_values(self, n_channels: int) -> int:
        return self.side**2 * n_channels

    def grid_shape(self, n_channels: int) -> tuple[int, ...]:
        return _ACROSS, _ACROSS, self.n_values(n_channels)

    def vectors(self, views: np.ndarray) -> np.ndarray:
        return views.reshape(len(views), -1)

    def grids(self, views: np.ndarray) -> np.ndarray:
        windows = views.reshape(-1, _ACROSS, self.side, _ACROSS, self.side, views.shape[3]).swapaxes(2, 3)
        return self.vectors(windows.reshape(-1, self.side, self.side, views.shape[3])).reshape(
            *windows.shape[:3], -1
        )


@dataclass(frozen=True, eq=False)
class WhitenedWindows(Windows):
    tag: ClassVar[str] = "whitened"

    floor: Annotated[float, Stored("floor")]
    mean: Annotated[np.ndarray, Stored("mean")]
    matrix: Annotated[np.ndarray, Stored("matrix")]

    @classmethod
    def learn(cls, side: int, rows: np.ndarray) -> "WhitenedWindows":
        return cls(side, *dataclasses.astuple(Whitening.learn(rows)))

    def vectors(self, views: np.ndarray) -> np.ndarray:
        return Whitening(self.floor, self.mean, self.matrix)(super().vectors(views))
