"""A network as the last step of an encoder, from square views to vectors."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np

from distfrag._encoders.encoder import Memory
from distfrag._encoders.networks.weights import Weights, require_extra
from distfrag._encoders.parts import Stored
from distfrag._encoders.views import Framing
from distfrag._runtime.cards import own_card, wants_card
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import has_workers

if TYPE_CHECKING:
    from distfrag._encoders.networks.running import Runner

_DINOV2_SIDE = 224  # It was trained at this side. Its config names 518, which takes eight times as long.
_GRID_SIDE, _LARGEST_SIDE = 364, 2048
_TORCH_BYTES, _CARD_BYTES = 550_000_000, 1_200_000_000
_PIXEL_BYTES = 400  # Of the layers' outputs, for a network whose file has `_USUAL_FILE_BYTES`.
_USUAL_FILE_BYTES = 100_000_000


@dataclass(frozen=True)
class Network:
    """`side` is that of the views which it is given."""

    tag: ClassVar[str] = "network"

    weights: Annotated[Weights, Stored("weights")]
    side: Annotated[int, Stored("side")]

    @classmethod
    def named(cls, name: str, side: int | None, *, for_grids: bool) -> Self:
        weights = Weights.fetch(name)
        architecture = weights.described["architecture"]
        if side is None and for_grids:
            patch = int(found[1]) if (found := re.search(r"patch(\d\d)", architecture)) else 32
            side = patch * round(_GRID_SIDE / patch)
        elif side is None:
            own = weights.described["pretrained_cfg"].get("input_size", [_DINOV2_SIDE])[-1]
            side = _DINOV2_SIDE if "dinov2" in architecture else own
        if side > _LARGEST_SIDE:
            raise InputError(f"a network sees at most {_LARGEST_SIDE:,} pixels a side; lower `size`")
        return cls(weights, side)

    def _preprocessing(self, name: str, default: object) -> Any:
        return self.weights.described["pretrained_cfg"].get(name) or default

    @property
    def grid_side(self) -> int:
        return self.side

    @property
    def framing(self) -> Framing:
        is_cubic = self._preprocessing("interpolation", "bicubic") != "bilinear"
        keeps_shape = self._preprocessing("crop_mode", "center") != "squash"
        return Framing(is_cubic, self._preprocessing("crop_pct", 1.0), keeps_shape)

    def _runner(self, *, on_card: bool = False) -> "Runner":
        """A driver need not have a card, so it asks for shapes on its processor."""
        require_extra()
        from distfrag._encoders.networks.running import runner

        return runner(self.weights, self.side, on_card=on_card)

    def _normalised(self, views: np.ndarray) -> np.ndarray:
        """Grey is repeated in all three channels."""
        mean, spread = (np.array(self._preprocessing(name, 0.5), np.float32) for name in ("mean", "std"))
        return (np.broadcast_to(views.clip(0, 1), (*views.shape[:3], 3)) - mean) / spread

    def vectors(self, views: np.ndarray) -> np.ndarray:
        return self._runner(on_card=wants_card()).vectors(self._normalised(views))

    def grids(self, views: np.ndarray) -> np.ndarray:
        return self._runner(on_card=wants_card()).grids(self._normalised(views))

    def n_values(self, n_channels: int) -> int:
        return self._runner().n_values

    def grid_shape(self, n_channels: int) -> tuple[int, ...]:
        return self._runner().grid_shape

    @property
    def memory(self) -> Memory:
        """While it is built, a network's weights are held twice, and then once more in bfloat16."""
        if wants_card() and not has_workers():
            own_card()  # Refused now, and not after the images are read.
        size = self.weights.path.stat().st_size
        layers = _PIXEL_BYTES * self.side**2 * max(1, (size / _USUAL_FILE_BYTES) ** 0.5)
        return Memory(_TORCH_BYTES + _CARD_BYTES * wants_card() + int(2.5 * size), int(layers))
