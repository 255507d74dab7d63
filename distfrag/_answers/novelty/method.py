"""The steps of `novelty`: learning what is normal, and writing each image's heat map and score."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from distfrag._answers.novelty.learn import learn_normal
from distfrag._answers.novelty.model import HALO, PEAK, SCORE, WORD_SIZE, NoveltyModel
from distfrag._data.images.collection import Images
from distfrag._data.images.method import ImageMethod
from distfrag._data.images.results import write_results
from distfrag._data.images.sources import image_origins
from distfrag._encoders.model import Fit
from distfrag._encoders.words.samples import draw_crops, sample_pixels
from distfrag._runtime.blocks import Block
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.options import Summary
from distfrag._runtime.passes import run_pass
from distfrag._runtime.sources import chunks_of
from distfrag._runtime.stores.output import Output

_SAMPLED_PIXELS, _CROP_SIDE = 8 << 20, 192
_LISTED = 5  # Images in the summary.

Ranked = list[tuple[float, int]]  # Scores, each with its image.


def ranking(scores: np.ndarray) -> np.ndarray:
    """Return the images from the most unusual on. Those that are all nodata come last."""
    return np.argsort(-scores, kind="stable")


def _highest_in(block: Block) -> Ranked:
    first = ranking(block.data)[:_LISTED]
    return [(float(block.data[i]), block.start + int(i)) for i in first if not np.isnan(block.data[i])]


def _highest_of(early: Ranked, late: Ranked) -> Ranked:
    return sorted(early + late, key=lambda pair: -pair[0])[:_LISTED]


@dataclass(frozen=True)
class NoveltyMethod(ImageMethod[NoveltyModel]):
    kind = "novelty"
    model_type = NoveltyModel

    seed: int

    @classmethod
    def of(cls, model: NoveltyModel) -> Self:
        return cls(**model.fit.settings)

    def plan_fit(self, images: Images) -> None:
        images.require_size(WORD_SIZE, "leave that image out")
        pixel_bytes = images.n_channels * (2 * images.dtype.itemsize + 6) + 12
        held = sample_pixels(images, _SAMPLED_PIXELS) * pixel_bytes + (80 << 20)
        plan_memory("learning what is normal", driver_bytes=held, task_bytes=images.tiles().block_bytes)

    def fit(self, images: Images, output: Output | None = None) -> NoveltyModel:
        crops = draw_crops(images, _SAMPLED_PIXELS, _CROP_SIDE, np.random.default_rng([self.seed, 0]))
        return learn_normal(crops, self.seed, Fit.on(images, self.settings()))

    def plan_pass(self, images: Images, model: NoveltyModel | None = None) -> MemoryPlan:
        images.require_size(WORD_SIZE, "leave that image out")
        tiles = images.tiles(HALO)
        task = tiles.block_bytes + tiles.block_pixels * (30 * images.n_channels + 40)
        return plan_memory("scoring novelty", task_bytes=task)

    def stored_bytes(self, images: Images) -> float:
        return 3.5 * images.n_pixels

    def write_results(self, model: NoveltyModel, images: Images, output: Output) -> Summary:
        write_results(
            output,
            images.tiles(model.halo),
            model.on_scale(images, model.results),
            maps={"heat": np.float32},
            rows={"score": SCORE, "peak": PEAK},
            title="scoring",
            plan=self.plan_pass(images),
        )
        highest = run_pass(chunks_of(output["score"]), _highest_in, _highest_of, title="ranking", minor=True)
        listed = []
        for score, image in highest:
            (file,), (page,) = image_origins(output, [image])
            listed.append({"file": str(file), "page": int(page), "score": score})
        return {"most_unusual": listed}
