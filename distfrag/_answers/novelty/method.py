"""The steps of `novelty`: learning what is normal, and writing each image's heat map and score."""

import logging
import math
import os
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from distfrag._answers.novelty.centers import CENTERS, FOLDS
from distfrag._answers.novelty.learn import SAMPLED_IMAGES, SAMPLED_VECTORS, Learner, sampled_pixels
from distfrag._answers.novelty.measures import HALO, WORD_SIZE
from distfrag._answers.novelty.model import PEAK, SCORE, NoveltyModel, require_mask_shape
from distfrag._answers.novelty.places import places_for
from distfrag._data.files.marks import read_marks
from distfrag._data.images.collection import Images
from distfrag._data.images.method import ImageMethod
from distfrag._data.images.results import write_results
from distfrag._data.images.store import image_origins
from distfrag._encoders.encoder import Memory
from distfrag._encoders.model import Fit
from distfrag._encoders.resizing import Resizing
from distfrag._runtime.blocks import Block
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.options import Location, Summary
from distfrag._runtime.parameters import real_number
from distfrag._runtime.passes import run_pass
from distfrag._runtime.sources import chunks_of, gather
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import digest

_WORDS = "words"
_LISTED = 5  # Images in the summary.

_log = logging.getLogger("distfrag")

Ranked = list[tuple[float, int]]  # Scores, each with its image.


def ranking(scores: np.ndarray) -> np.ndarray:
    """Return the images from the most unusual on. Those that are all nodata come last."""
    return np.argsort(-scores, kind="stable")


def _highest_in(block: Block) -> Ranked:
    first = ranking(block.data)[:_LISTED]
    return [(float(block.data[i]), block.start + int(i)) for i in first if not np.isnan(block.data[i])]


def _highest_of(early: Ranked, late: Ranked) -> Ranked:
    return sorted(early + late, key=lambda pair: -pair[0])[:_LISTED]


def heat_range(normal_scores: np.ndarray, threshold: float) -> list[float]:
    """Return the heats that are drawn black and white. Most normal images are then black all over."""
    usual = float(np.median(normal_scores))
    return [usual, usual + 1.5 * (threshold - usual)] if usual < threshold else [0, 2 * threshold]


def checked_mask(mask: ArrayLike | Location | None) -> np.ndarray | None:
    """Return a boolean (y, x) that is true where an array, or an image file, is not zero."""
    if mask is None:
        return None
    if isinstance(mask, str | os.PathLike):
        bands = list(read_marks(mask))
        if sum(band.top == 0 for band in bands) != 1:
            raise InputError(f"{mask} holds several images; give one as `mask`")
        mask = np.concatenate([band.values.filled(0) for band in bands])
    values = np.asarray(mask)
    if values.ndim != 2 or values.dtype.kind not in "biuf":
        raise InputError(
            f"`mask` must be one image (y, x) of numbers, not {values.dtype} of shape {values.shape}"
        )
    if (left_out := values != 0).all():
        raise InputError("`mask` leaves out every pixel; it must be 0 where the images count")
    return left_out


@dataclass(frozen=True)
class NoveltyMethod(ImageMethod[NoveltyModel]):
    """Words are learned for the purpose, and an `encoder` adds its vectors."""

    kind = "novelty"
    model_type = NoveltyModel

    seed: int
    false_alarms: float = 0.05
    encoder: Resizing | None = None
    mask: np.ndarray | None = None
    is_own_norm: bool = False

    def __post_init__(self) -> None:
        if real_number("false_alarms", self.false_alarms, positive=True) >= 1:
            raise InputError(f"`false_alarms` is a share below 1, such as 0.05, not {self.false_alarms!r}")

    def settings(self) -> dict[str, Any]:
        encoder = {} if self.encoder is None else self.encoder.settings()
        mask = None if self.mask is None else digest(self.mask)
        return {
            "encoder": _WORDS,
            **encoder,
            "false_alarms": self.false_alarms,
            "mask": mask,
            "seed": self.seed,
        }

    @classmethod
    def of(cls, model: NoveltyModel) -> Self:
        settings, encoder = (
            model.fit.settings,
            None if model.vectors is None else model.vectors.encoder.recipe,
        )
        return cls(settings["seed"], settings.get("false_alarms", cls.false_alarms), encoder, model.mask)

    def _memory(self, images: Images) -> Memory:
        images.require_size(WORD_SIZE, "leave that image out")
        require_mask_shape(self.mask, images)
        tiles = images.tiles(HALO)
        windows = tiles.block_bytes + tiles.block_pixels * (30 * images.n_channels + 60)
        if self.encoder is None:
            return Memory(task=windows)
        memory = self.encoder.grid_memory(images)
        return Memory(memory.process, max(windows, memory.task + 40 * tiles.block_pixels))

    def _fit_plan(self, images: Images) -> MemoryPlan:
        memory, count = self._memory(images), min(len(images), SAMPLED_IMAGES)
        pixel_bytes = images.n_channels * (2 * images.dtype.itemsize + 6) + 20
        held = sampled_pixels(images) * pixel_bytes + 400 * count * math.prod(
            places_for(images.tiling.stack_shapes)
        )
        if self.encoder is not None:
            self.encoder.plan_fit(images)
            rows, columns, n_values = self.encoder.grid_shape(images.n_channels)
            vectors = min(SAMPLED_VECTORS, rows * columns * max(count, images.tiling.n_blocks))
            held = max(held, n_values * (4 * vectors + 40 * FOLDS * CENTERS))
        return memory.plan("learning what is normal", driver=held)

    @property
    def least_side(self) -> int:
        return WORD_SIZE

    def plan_fit(self, images: Images) -> None:
        self._fit_plan(images)

    def fit(self, images: Images, output: Output | None = None) -> NoveltyModel:
        if self.mask is not None:
            _log.info("the mask leaves out %.1f%% of each image", 100 * self.mask.mean())
        learner = Learner(
            images, Fit.on(images, self.settings()), self.mask, self._fit_plan(images), self.is_own_norm
        )
        return learner.learn(None if self.encoder is None else self.encoder.fit(images))

    def plan_pass(self, images: Images, model: NoveltyModel | None = None) -> MemoryPlan:
        return self._memory(images).plan("scoring novelty")

    def stored_bytes(self, images: Images) -> float:
        return 3.5 * images.n_pixels

    def write_results(self, model: NoveltyModel, images: Images, output: Output) -> Summary:
        verdict = {} if model.threshold is None else {"suspect": model.suspect}
        write_results(
            output,
            images.tiles(model.halo),
            model.on_scale(images, model.results),
            maps={"heat": np.float32},
            rows={"score": SCORE, "peak": PEAK, **verdict},
            title="scoring",
            plan=self.plan_pass(images),
        )
        highest = run_pass(chunks_of(output["score"]), _highest_in, _highest_of, title="ranking", minor=True)
        listed = []
        for score, image in highest:
            (file,), (page,) = image_origins(output, [image])
            listed.append({"file": str(file), "page": int(page), "score": score})
        summary = {
            "encoder": self.settings()["encoder"],
            "own_norm": self.is_own_norm,
            "threshold": model.threshold,
        }
        if model.threshold is not None and model.normal_scores is not None:
            summary |= {
                "false_alarms": self.false_alarms,
                "n_normal": len(model.normal_scores),
                "n_suspect": sum(gather(chunks_of(output["suspect"]), np.count_nonzero, title="counting")),
                "map_ranges": {"heat": heat_range(model.normal_scores, model.threshold)},
            }
        return {**summary, "most_unusual": listed}
