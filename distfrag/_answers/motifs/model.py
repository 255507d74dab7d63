"""What a fit gives: the motifs and their grammar, as the search holds them and as users see them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from distfrag._answers.motifs.finding import Finder, plan_finding
from distfrag._answers.motifs.grammar import RULE, Grammar
from distfrag._answers.motifs.records import as_columns, as_structured
from distfrag._answers.motifs.settings import Settings
from distfrag._answers.motifs.shape import Form, Shape, pack_shapes, sizes_of, unpack_shapes
from distfrag._answers.motifs.units import SPAN, Units, as_type
from distfrag._data.images.collection import Images
from distfrag._data.images.method import ImageModel
from distfrag._data.images.sampling import sample_windows
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.options import Summary
from distfrag._runtime.stores.models import DiskForm
from distfrag._runtime.stores.store import Store

NOTHING_RECURS = (
    "nothing recurs often or exactly enough to be worth a motif; motifs follow copies of a thing, not things "
    "that turn, change size or only resemble each other, as coins and cells do; for those try `segment`"
)
_SAME_SCALE = 4  # Images of another type are on the model's scale if their peak is within this factor.
_STORED_SETTINGS = "max_size", "max_motifs", "max_rules", "sample", "distortion", "alpha", "seed"
_STORED_UNITS = "origin", "unit", "noise", "variance", "mix", "ground", "shrink", "blur", "bond", "swell"
_COPIES = 5  # Of a content in memory: the shape, its masks and slopes, and the search's planes.


@dataclass(frozen=True, eq=False)
class Motif:
    """Something that recurs.

    Attributes
    ----------
    content : ndarray of shape (y, x) or (y, x, channel)
        Its pixels, in the type of the images. Those outside the support are its usual surroundings.
    support : ndarray of bool, shape (y, x)
        The connected pixels that are its own. An occurrence's `top` and `left` place this array.
    count : int
        Its occurrences in the sample that it was learned on.
    saving : float
        The bits by which it shortens the description of that sample.
    """

    content: np.ndarray
    support: np.ndarray
    count: int
    saving: float

    def __repr__(self) -> str:
        height, width = self.support.shape
        return f"<Motif of {height}x{width}, seen {self.count:,} times, saving {self.saving:,.0f} bits>"


class Rule(NamedTuple):
    """`symbol` is `first`, with `second` lying `down` and `across` from it, give or take a pixel.

    Symbols below the number of motifs are motifs. `motifs` spells the rule out in reading order, and
    `n_uses` counts its uses in the sample.
    """

    symbol: int
    first: int
    second: int
    down: int
    across: int
    n_uses: int
    motifs: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Model(ImageModel):
    """The shapes come in falling order of `savings`, in bits. Those and `counts` are of the sample.

    If the units are coarse, so are the shapes, and `sharp` has each one's box in the images' own pixels.
    A motif is found by its shape, or by one of the `forms` that name it.
    """

    settings: Settings
    units: Units
    dtype: str
    sample_pixels: int
    shapes: list[Shape]
    forms: list[Form]
    counts: np.ndarray
    savings: np.ndarray
    grammar: Grammar
    sharp: np.ndarray

    def __getstate__(self) -> dict[str, object]:
        """Leave out of a pickle what is cached, which is several times as large."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def _searched(self) -> list[Shape]:
        return self.shapes + [form.shape for form in self.forms]

    def disk_form(self) -> DiskForm:
        facts = {
            "settings": {name: getattr(self.settings, name) for name in _STORED_SETTINGS},
            "units": {name: getattr(self.units, name) for name in _STORED_UNITS},
            "dtype": self.dtype,
            "sample_pixels": self.sample_pixels,
        }
        record = pack_shapes(self._searched) | {
            "counts": self.counts,
            "savings": self.savings,
            "sharp": self.sharp,
        }
        if self.forms:
            record["forms"] = np.array([form[1:] for form in self.forms])
        return DiskForm({"model": facts}, records={"model": record | as_columns(self.grammar.rules, "rule_")})

    @classmethod
    def read(cls, store: Store) -> Self:
        facts, record = store.notes["model"], store["model"].read_record(0)
        shapes, units = (
            unpack_shapes(record),
            Units(**{**facts["units"], "mix": tuple(facts["units"]["mix"])}),
        )
        places = record["forms"].tolist() if "forms" in record else []
        shapes, further = shapes[: len(record["counts"])], shapes[len(record["counts"]) :]
        return cls(
            Settings(**facts["settings"]),
            units,
            facts["dtype"],
            facts["sample_pixels"],
            shapes,
            [Form(shape, *place) for shape, place in zip(further, places, strict=True)],
            record["counts"],
            record["savings"],
            Grammar(units.shrink * sizes_of(shapes), as_structured(record, RULE, "rule_")),
            record.get("sharp", np.empty(0, np.float32)),
        )

    def summary(self) -> Summary:
        return {
            "n_motifs": len(self.shapes),
            "n_rules": len(self.grammar.rules),
            "n_classes": len(self.grammar.classes),
            "sample_pixels": self.sample_pixels,
            "saved_bits": round(math.fsum(self.savings)),
            **({"note": NOTHING_RECURS} if not self.shapes and self.settings.max_motifs != 0 else {}),
        }

    def plan(self, images: Images, more_per_pixel: int = 0) -> MemoryPlan:
        """Plan the memory for finding the motifs in some images."""
        return plan_finding(images, self.side, self.nbytes, more_per_pixel)

    @property
    def n_channels(self) -> int:
        return len(self.units.mix)

    @property
    def alpha(self) -> float:
        given, variance = self.settings.alpha, self.units.variance * self.units.unit**2
        return self.settings.distortion * variance if given is None else given

    @property
    def value_range(self) -> tuple[float, float]:
        """The least and greatest values of the sample, but for one in 10,000 at each end."""
        half = self.units.unit * SPAN / 2
        return self.units.origin - half, self.units.origin + half

    @property
    def nbytes(self) -> int:
        return _COPIES * sum(shape.content.nbytes for shape in self._searched)

    @property
    def side(self) -> int:
        return int(self.grammar.sizes.max(initial=0))

    @cached_property
    def finder(self) -> Finder:
        return Finder(self.shapes, self.forms, self.units)

    @cached_property
    def full_shapes(self) -> list[Shape]:
        """The shapes in the images' own pixels."""
        if not self.units.is_coarse:
            return self.shapes
        shapes = [shape.enlarged(self.units.shrink) for shape in self.shapes]
        contents = np.split(self.sharp, np.cumsum([shape.content.size for shape in shapes], dtype=int))
        return [
            replace(shape, content=content.reshape(shape.content.shape))
            for shape, content in zip(shapes, contents, strict=False)
        ]

    @cached_property
    def motifs(self) -> list[Motif]:
        motifs = []
        for shape, count, saving in zip(
            self.full_shapes, self.counts.tolist(), self.savings.tolist(), strict=True
        ):
            content = as_type(self.units.values(shape.content[:, *shape.box]), self.dtype)
            content = content if self.n_channels > 1 else content[..., 0]
            motifs.append(Motif(content, shape.support[shape.box].copy(), count, saving))
        return motifs

    @cached_property
    def rules(self) -> list[Rule]:
        grammar = self.grammar
        return [
            Rule(symbol, first, second, down, across, count, tuple(grammar.spell([symbol]).motifs.tolist()))
            for symbol, (first, second, down, across, _, count) in enumerate(
                grammar.rules.tolist(), grammar.n_motifs
            )
        ]

    def check(self, images: Images) -> None:
        """Refuse images in which the motifs could not be found. It reads some if their type is new."""
        images.require_channels(self.n_channels)
        if images.dtype.name == self.dtype:
            return
        pixels = sample_windows(images, 10_000, 1, np.random.default_rng(0))[0].astype(np.float64)
        peak, usual = np.abs(pixels).max(initial=0), max(map(abs, self.value_range))
        if peak and not usual / _SAME_SCALE <= peak <= usual * _SAME_SCALE:
            raise InputError(
                f"the motifs were learned on {self.dtype} values of up to {usual:.6g}, but these are "
                f"{images.dtype} of up to {peak:.6g}; bring them to that scale, or learn motifs on them"
            )
