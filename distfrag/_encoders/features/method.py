"""The steps of `features`: fitting an encoder, and writing a vector for each image or tile."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, Self, cast

from distfrag._data.images.collection import Images
from distfrag._data.images.method import ImageMethod
from distfrag._data.images.results import write_results
from distfrag._encoders.encoder import EncoderModel, Recipe, plan_vectors
from distfrag._encoders.features.tiles import n_tiles, tile_outline, write_tiles
from distfrag._encoders.resizing import ResizingEncoder
from distfrag._encoders.words.method import WordsMethod, named
from distfrag._encoders.words.model import WordModel
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.options import Summary
from distfrag._runtime.parameters import whole_number
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store

_LARGEST_TILE = 4096


def read_encoder(store: Store) -> EncoderModel:
    """Return the encoder of a store of words or features."""
    return (WordModel if "word_pictures" in store else ResizingEncoder).read(store)


@dataclass(frozen=True)
class FeaturesMethod(ImageMethod[EncoderModel]):
    kind = "features"

    recipe: Recipe
    tile: int | None = None
    keep_blank: bool = False

    def __post_init__(self) -> None:
        if self.tile is None and self.keep_blank:
            raise InputError("`keep_blank` applies only to tiles; give `tile`, or leave it out")
        if self.tile is not None and whole_number("tile", self.tile, 8) > _LARGEST_TILE:
            raise InputError(f"a tile is at most {_LARGEST_TILE:,} wide; lower `tile`")

    def settings(self) -> dict[str, Any]:
        tiling = {} if self.tile is None else {"tile": self.tile, "keep_blank": self.keep_blank}
        return self.recipe.settings() | tiling

    @classmethod
    def read(cls, store: Store) -> EncoderModel:
        return read_encoder(store)

    @classmethod
    def of(cls, model: EncoderModel) -> Self:
        recipe = (
            WordsMethod.of(model) if isinstance(model, WordModel) else cast(ResizingEncoder, model).recipe
        )
        return cls(recipe, model.fit.settings.get("tile"), model.fit.settings.get("keep_blank", False))

    def adopt(self, model: EncoderModel) -> EncoderModel:
        """Return a fitted encoder with this method's grid and tiles, which `apply` then repeats."""
        return dataclasses.replace(model, fit=dataclasses.replace(model.fit, settings=self.settings()))

    @property
    def least_side(self) -> int:
        return (
            self.recipe.size + self.recipe.grid - 1
            if isinstance(self.recipe, WordsMethod) and not self.tile
            else 1
        )

    def plan_fit(self, images: Images) -> None:
        self.recipe.plan_fit(images)

    def fit(self, images: Images, output: Output | None = None) -> EncoderModel:
        return self.adopt(self.recipe.fit(images))

    def plan_pass(self, images: Images, model: EncoderModel | None = None) -> MemoryPlan:
        if self.tile is None:
            return plan_vectors(self.recipe, images)
        if not n_tiles(images, self.tile):
            raise InputError(f"a tile of {self.tile}x{self.tile} is larger than every image; lower `tile`")
        memory = self.recipe.memory(tile_outline(images, self.tile))
        return memory.plan(
            "encoding the tiles", task=2 * images.tiles().block_bytes, cure="lower `tile` or `size`"
        )

    def stored_bytes(self, images: Images) -> float:
        count = len(images) if self.tile is None else n_tiles(images, self.tile)
        return 2.0 * 4 * count * self.recipe.n_values(images.n_channels)  # They are copied once.

    def write_results(self, model: EncoderModel, images: Images, output: Output) -> Summary:
        plan, vector, share = self.plan_pass(images), model.vector, model.on_scale(images, model.share)
        summary = {"n_features": vector.shape[0]}
        if self.tile is not None:
            return summary | write_tiles(output, images, self.tile, self.keep_blank, share, vector, plan)
        work, tiles = functools.partial(named, "features", share), images.tiles(model.halo)
        write_results(output, tiles, work, rows={"features": vector}, title="features", plan=plan)
        return summary
