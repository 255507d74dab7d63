"""From images to a model: draw the sample, learn motifs on it, and learn their grammar."""

import logging
import math

import numpy as np

from distfrag._answers.motifs.finding import Finder, join, plan_finding
from distfrag._answers.motifs.learning.rounds import learn
from distfrag._answers.motifs.learning.rules import learn_grammar
from distfrag._answers.motifs.learning.sample import Sample, choose_blocks
from distfrag._answers.motifs.model import NOTHING_RECURS, Model
from distfrag._answers.motifs.settings import Settings
from distfrag._data.images.collection import Images
from distfrag._runtime.memory import plan_all, plan_memory
from distfrag._runtime.passes import gather_pass
from distfrag._runtime.stores.output import Output

_BYTES_PER_SAMPLE_PIXEL = 5  # Anchors, and the map of what is covered.
_WINDOWS_HELD = 400  # Of members, with the copies that growing a motif makes.

_log = logging.getLogger("distfrag")


def plan_fit(images: Images, settings: Settings) -> None:
    pixels = min(images.n_pixels, settings.sample_pixels(images) + images.tiling.most_pixels())
    held = pixels * (_BYTES_PER_SAMPLE_PIXEL + 4 * images.n_channels)
    growing = _WINDOWS_HELD * 4 * images.n_channels * (2 * settings.max_size) ** 2
    what, cure = f"learning motifs on {pixels:,} pixels", "lower `sample`"
    plan_all(
        [
            lambda: plan_memory(what, driver_bytes=held, task_bytes=growing, cure=f"{cure} or `max_size`"),
            lambda: plan_finding(images, settings.max_size, held),
        ]
    )


def fit_model(images: Images, settings: Settings, output: Output | None = None) -> Model:
    """Learn a model. Each round is kept in `output`, from which a later call resumes."""
    blocks = choose_blocks(images, settings.sample_pixels(images), settings.seed)
    sample = Sample(images, blocks, settings.seed)
    n_pixels, max_size = sample.n_pixels, settings.max_size
    if n_pixels < images.n_pixels:
        _log.info("motifs are learned on %s of %s pixels", f"{n_pixels:,}", f"{images.n_pixels:,}")
    is_wanted = settings.max_motifs != 0
    motifs, units = learn(sample, max_size, settings.seed, output) if is_wanted else ([], sample.units)
    del sample
    if is_wanted and not motifs:
        _log.warning("%s", NOTHING_RECURS)
    motifs = motifs[: settings.max_motifs]
    shapes = [each.shape for each in motifs]
    finder, found = Finder(shapes, units), join([])
    if shapes:
        plan = plan_finding(images, int(finder.sizes.max()))
        tiles = images.tiles(finder.halo)
        found = join(
            gather_pass(tiles, finder.in_block, blocks=blocks, title="counting motifs", minor=True, plan=plan)
        )
    counts = np.bincount(found["motif"], minlength=len(shapes))
    savings = np.array([each.saving for each in motifs]) / math.log(2)
    grammar = learn_grammar(found, finder.sizes, n_pixels, settings.max_rules)
    return Model(settings, units, images.dtype.name, n_pixels, shapes, counts, savings, grammar)
