"""The settings of a search for motifs, checked once for the estimator and the command."""

from dataclasses import dataclass

from distfrag._data.images.collection import Images
from distfrag._runtime.errors import InputError
from distfrag._runtime.parameters import is_word, real_number, seed_from, whole_number

LEAST_SIZE, GREATEST_SIZE = 8, 256
_AUTO_SIZE = 64
_AUTO_VALUES = 32_000_000


@dataclass(frozen=True)
class Settings:
    """All that decides the result, beside the images. `alpha`, if given, overrides `distortion`."""

    max_size: int | None
    max_motifs: int | None
    max_rules: int
    sample: int | str | None
    distortion: float
    alpha: float | None
    seed: int

    def side(self, shrink: int = 1) -> int:
        """Return the greatest height and width of a motif, in images that are shrunk so much."""
        return (
            max(_AUTO_SIZE // shrink, _AUTO_SIZE // 2) if self.max_size is None else self.max_size // shrink
        )

    def sample_pixels(self, images: Images) -> int:
        if isinstance(self.sample, str):
            return min(images.n_pixels, _AUTO_VALUES // images.n_channels)
        return min(images.n_pixels, self.sample or images.n_pixels)


def check_settings(
    *,
    max_size: int | None,
    max_motifs: int | None,
    max_rules: int,
    sample: int | str | None,
    seed: object,
    distortion: float = 0.1,
    alpha: float | None = None,
) -> Settings:
    if max_size is not None and whole_number("max_size", max_size, LEAST_SIZE) > GREATEST_SIZE:
        raise InputError(
            f"`max_size` must be at most {GREATEST_SIZE}, not {max_size}; "
            "larger things are found as trees of motifs, or in images that were scaled down"
        )
    if isinstance(sample, str) and sample != "auto":
        raise InputError(f"`sample` must be 'auto', a number of pixels, or None for all, not {sample!r}")
    if not (sample is None or is_word(sample, "auto")):
        sample = whole_number("sample", sample)
    return Settings(
        None if max_size is None else int(max_size),
        None if max_motifs is None else whole_number("max_motifs", max_motifs, least=0),
        whole_number("max_rules", max_rules, least=0),
        sample,
        real_number("distortion", distortion),
        None if alpha is None else real_number("alpha", alpha),
        seed_from(seed),
    )
