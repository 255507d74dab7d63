"""From images to a model: draw the sample, learn motifs on it, and learn their grammar."""

import functools
import logging
import math
from typing import NamedTuple

import numpy as np

from distfrag._answers.motifs.finding import Finder, join, plan_finding
from distfrag._answers.motifs.learning.groups import growing_bytes
from distfrag._answers.motifs.learning.kin import join_forms
from distfrag._answers.motifs.learning.rounds import is_crisp, learn
from distfrag._answers.motifs.learning.rules import BYTES_PER_OCCURRENCE, OCCURRENCES_AT_ONCE, learn_grammar
from distfrag._answers.motifs.learning.sample import Sample, choose_blocks, sample_bytes
from distfrag._answers.motifs.model import NOTHING_RECURS, Model
from distfrag._answers.motifs.settings import LEAST_SIZE, Settings
from distfrag._answers.motifs.shape import overlap_at
from distfrag._answers.motifs.units import Units
from distfrag._data.images.collection import Images
from distfrag._runtime.blocks import Block
from distfrag._runtime.memory import plan_all, plan_memory
from distfrag._runtime.passes import run_pass
from distfrag._runtime.ragged import offsets_of
from distfrag._runtime.stores.output import Output

_AVERAGED = 16  # Occurrences of a motif in each tile.
_DENSEST = 25  # Pixels for each occurrence.

_log = logging.getLogger("distfrag")


def _side(images: Images, settings: Settings, shrink: int = 1) -> int:
    """Return the side that motifs may grow to. A window round an image's corner needs twice its side."""
    return max(LEAST_SIZE, min(settings.side(shrink), 2 * int(images.tiling.stack_shapes.max())))


def plan_fit(images: Images, settings: Settings) -> None:
    pixels = min(images.n_pixels, settings.sample_pixels(images) + images.tiling.most_pixels())
    held = sample_bytes(pixels, images.n_channels, images.dtype.itemsize)
    growing = growing_bytes(_side(images, settings), images.n_channels)
    joining = BYTES_PER_OCCURRENCE * min(pixels // _DENSEST, OCCURRENCES_AT_ONCE)
    what, cure = f"learning motifs on {pixels:,} pixels", "lower `sample` or `max_size`"
    plan_all(
        [
            lambda: plan_memory(what, driver_bytes=held, task_bytes=growing, cure=cure),
            lambda: plan_memory(what, driver_bytes=held // 2 + joining, cure=cure),
            lambda: plan_finding(images, settings.side(), held),
        ]
    )


class _Count(NamedTuple):
    """Occurrences, and the sums of the pixels in each motif's box, end to end, with their numbers."""

    found: np.ndarray
    totals: np.ndarray
    weights: np.ndarray


def _count(finder: Finder, units: Units, block: Block) -> _Count:
    """Find the motifs. Those that were learned at a coarser scale get their pixels from some occurrences."""
    found = finder.in_block(block)
    starts = offsets_of(len(units.mix) * finder.sizes.prod(axis=1) * units.is_coarse)
    totals, weights = np.zeros((2, starts[-1]), np.float32)
    for tile in block.data if units.is_coarse else ():
        extent = tile.extent
        own = found[(found["image"] >= extent.images.start) & (found["image"] < extent.images.stop)]
        own = own[np.lexsort((own["is_hidden"], own["motif"]))]
        own = own[np.arange(len(own)) - np.searchsorted(own["motif"], own["motif"]) < _AVERAGED]
        for image, motif, top, left in own[["image", "motif", "top", "left"]].tolist():
            size, box = finder.sizes[motif].tolist(), slice(starts[motif], starts[motif + 1])
            there, here = overlap_at(top - extent.top, left - extent.left, size, extent.shape[1:])
            at = [image - extent.first_image], *there
            pixels = units.planes(tile.pixels[at], None if tile.valid is None else tile.valid[at])[0]
            totals[box].reshape(-1, *size)[:, *here] += np.nan_to_num(pixels)
            weights[box].reshape(-1, *size)[:, *here] += ~np.isnan(pixels)
    return _Count(found, totals, weights)


def _merge(a: _Count, b: _Count) -> _Count:
    return _Count(join([a.found, b.found]), a.totals + b.totals, a.weights + b.weights)


def fit_model(images: Images, settings: Settings, output: Output | None = None) -> Model:
    """Learn a model. Each round is kept in `output`, from which a later call resumes."""
    blocks = choose_blocks(images, settings.sample_pixels(images), settings.seed)
    sample = Sample(images, blocks, settings)
    is_wanted = settings.max_motifs != 0
    if is_wanted and is_crisp(sample, _side(images, settings), settings.seed):
        del sample
        sample = Sample(images, blocks, settings, may_blur=False)
    n_pixels, max_size = sample.n_pixels, _side(images, settings, sample.units.shrink)
    if n_pixels < images.n_pixels:
        _log.info("motifs are learned on %s of %s pixels", f"{n_pixels:,}", f"{images.n_pixels:,}")
    if sample.units.shrink > 1:
        _log.info("the print is ragged, so it is compared at 1/%d of its size", sample.units.shrink)
    learned, units = learn(sample, max_size, settings.seed, output) if is_wanted else ([], sample.units)
    shapes, nats, forms = join_forms(learned, sample)
    del sample
    if is_wanted and not shapes:
        _log.warning("%s", NOTHING_RECURS)
    shapes, savings = shapes[: settings.max_motifs], nats[: settings.max_motifs] / math.log(2)
    forms = [form for form in forms if form.motif < len(shapes)]
    finder, found, contents = Finder(shapes, forms, units), join([]), np.empty(0, np.float32)
    if shapes:
        plan, work = plan_finding(images, int(finder.sizes.max())), functools.partial(_count, finder, units)
        found, totals, weights = run_pass(
            images.tiles(finder.halo),
            work,
            _merge,
            blocks=blocks,
            title="counting motifs",
            minor=True,
            plan=plan,
        )
        if units.is_coarse:
            blurred = [shape.enlarged(units.shrink).content.ravel() for shape in shapes]
            contents = np.where(weights > 0, totals / np.maximum(weights, 1), np.concatenate(blurred))
    counts = np.bincount(found["motif"], minlength=len(shapes))
    grammar = learn_grammar(found, finder.sizes, n_pixels, settings.max_rules)
    return Model(
        settings, units, images.dtype.name, n_pixels, shapes, forms, counts, savings, grammar, contents
    )
