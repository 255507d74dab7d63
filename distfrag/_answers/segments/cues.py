"""What is counted around a pixel: words at two resolutions, contrast and colour."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np

from distfrag._encoders.parts import Stored
from distfrag._encoders.planes import Plane, interleaved
from distfrag._encoders.samples import draw_windows
from distfrag._encoders.shades import Mixer, NothingToLearnError
from distfrag._encoders.words.model import LLOYD_STEPS, WordModel
from distfrag._encoders.words.vocabulary import Vocabulary
from distfrag._methods.kmeans.estimators import KMeans

WORD_SIZE = 5
_FINE_WORDS, _COARSE_WORDS, _CONTRASTS = 128, 64, 12
_GREYS, _COLOURS = 16, 64
_WINDOWS = 40_000
_TEXTURE_CHANNELS, _TEXTURE_SHARE = 3, 0.8
_COLOUR_CHANNELS = 8


class ByCue(NamedTuple):
    """An array for each cue."""

    fine: np.ndarray
    coarse: np.ndarray
    contrast: np.ndarray
    colour: np.ndarray


def _windows(planes: Sequence[Plane], size: int, rng: np.random.Generator) -> np.ndarray:
    windows = draw_windows(planes, size, _WINDOWS, rng)
    if not len(windows):
        raise NothingToLearnError(
            f"no sampled window of {size}x{size} is free of nodata; check `nodata`, or fill the small gaps"
        )
    return windows


def learning_bytes(n_pixels: int, n_channels: int) -> int:
    """Return what `Cues.learn` holds: windows of 3x3 in all channels, in parts and joined."""
    return min(n_pixels, _WINDOWS) * 36 * n_channels


def _kmeans(n_words: int, windows: np.ndarray, rng: np.random.Generator) -> KMeans:
    return KMeans(min(n_words, len(windows)), max_iter=LLOYD_STEPS, init_size=10_000, random_state=rng)


def _texture_words(planes: Sequence[Plane], n_words: int, rng: np.random.Generator) -> Vocabulary:
    windows = _windows(planes, WORD_SIZE, rng)
    return Vocabulary.learn(windows, _kmeans(n_words, windows, rng), "channel", by_contrast=True)


@dataclass(frozen=True, eq=False)
class Cues:
    """`coarse` and `colours` work at half the resolution. `contrasts` are edges between variances."""

    texture_mixer: Annotated[Mixer, Stored("texture_mixer")]
    fine: Annotated[Vocabulary, Stored("fine")]
    coarse: Annotated[Vocabulary, Stored("coarse")]
    contrasts: Annotated[np.ndarray, Stored("contrasts")]
    colour_mixer: Annotated[Mixer, Stored("colour_mixer")]
    colours: Annotated[Vocabulary, Stored("colours")]

    @classmethod
    def learn(cls, planes: Sequence[Plane], words: WordModel | None, rng: np.random.Generator) -> Self:
        if words is None:
            # In photographs one mixture of the channels holds nearly all the detail.
            steps = np.subtract(*_windows(planes, 3, rng)[:, [0, 2], [0, 1]].swapaxes(0, 1), dtype=np.int32)
            mixer = Mixer.principal(steps, _TEXTURE_CHANNELS, _TEXTURE_SHARE)
        else:
            mixer = words.mixer
        mixed = [plane.mixed(mixer) for plane in planes]
        fine = _texture_words(mixed, _FINE_WORDS, rng) if words is None else words.vocabulary
        coarse = _texture_words([plane.halvings() for plane in mixed], _COARSE_WORDS, rng)
        variances = fine.variances(_windows(mixed, fine.size, rng))
        contrasts = np.quantile(variances, np.arange(1, _CONTRASTS) / _CONTRASTS, method="nearest")

        colours = _windows([plane.reduced(2) for plane in planes], 1, rng)
        colour_mixer = Mixer.at_most(colours[:, 0, 0], _COLOUR_CHANNELS)
        kmeans = _kmeans(_GREYS if colours.shape[3] == 1 else _COLOURS, colours, rng)
        palette = Vocabulary.learn(colour_mixer(colours), kmeans, "none")
        return cls(mixer, fine, coarse, contrasts, colour_mixer, palette)

    @property
    def sizes(self) -> list[int]:
        """How many bins each cue has."""
        return [self.fine.n_words, self.coarse.n_words, len(self.contrasts) + 1, self.colours.n_words]

    def split(self, values: np.ndarray, axis: int) -> ByCue:
        """Cut an axis that starts with all bins."""
        return ByCue(*np.split(values, np.cumsum(self.sizes), axis)[:-1])

    def bins(self, plane: Plane) -> ByCue:
        """Return int16 maps (n, y, x), with -1 where a cue tells nothing."""
        full = plane.mixed(self.texture_mixer)
        half, colours = full.halvings(), plane.mixed(self.colour_mixer).halvings()
        variances = self.fine.variances(full.shades)
        contrasts = np.zeros(variances.shape, np.int16)
        for edge in self.contrasts:
            contrasts += variances > edge
        return ByCue(
            fine=full.centered(self.fine.nearest(full.shades, variances), self.fine.size, -1),
            coarse=interleaved(half.centered(self.coarse.nearest(half.shades), self.coarse.size, -1)),
            contrast=full.centered(contrasts, self.fine.size, -1),
            colour=interleaved(colours.centered(self.colours.nearest(colours.shades), 1, -1)),
        )
