"""A search of the whole sample: where the motifs are, and which anchors they leave unexplained."""

import functools
from typing import NamedTuple

import numpy as np

from distfrag._answers.motifs.learning.sample import Sample
from distfrag._answers.motifs.learning.seeds import Pool, spots_at
from distfrag._answers.motifs.searching.anchors import (
    N_SCALES,
    Anchors,
    as_picture,
    find_anchors,
    least_responses,
)
from distfrag._answers.motifs.searching.searcher import Searcher
from distfrag._runtime.blocks import Block
from distfrag._runtime.memory import plan_memory
from distfrag._runtime.passes import gather_pass

MEMBER = np.dtype(
    [(name, np.int32) for name in ("motif", "piece", "top", "left")]
    + [("visible", np.float32), ("detail", np.float32), ("error", np.float32), ("is_doubtful", np.bool_)]
)


class Survey(NamedTuple):
    """The `MEMBER`s that were found, and a pool for each scale and sign if they were asked for."""

    members: np.ndarray
    pools: list[Pool]

    def by_motif(self, n_motifs: int) -> list[np.ndarray]:
        ordered = self.members[np.argsort(self.members["motif"], kind="stable")]
        return np.split(ordered, np.searchsorted(ordered["motif"], np.arange(1, n_motifs + 1)))[:-1]


def _join(surveys: list[Survey]) -> Survey:
    pools = [
        Pool(
            same[0].scale,
            np.concatenate([p.spots for p in same]),
            np.concatenate([p.descriptors for p in same]),
        )
        for same in zip(*(each.pools for each in surveys), strict=True)
    ]
    return Survey(np.concatenate([each.members for each in surveys]), pools)


def _unexplained(anchors: Anchors, explained: np.ndarray, grounds: np.ndarray) -> Anchors:
    """`grounds` has each image's, in the plane of the anchors, or NaN."""
    image, y, x = anchors.pixels
    has_ground = np.isfinite(grounds)[image]
    # The gaps between figures have anchors too, which would only give those figures again.
    chosen = ~has_ground | ((anchors.brightness - grounds[image]) / anchors.response > 1)
    step, (_, height, width) = has_ground << anchors.scale, explained.shape
    for down, across in ((0, 0), (-step, 0), (step, 0), (0, -step), (0, step)):
        chosen &= ~explained[image, (y + down).clip(0, height - 1), (x + across).clip(0, width - 1)]
    return anchors[chosen]


def _survey_block(searcher: Searcher, pooled: np.ndarray | None, grounds: np.ndarray, block: Block) -> Survey:
    surveys, least = [], searcher.least if pooled is None else np.minimum(pooled, searcher.least)
    for first, stack in block.data.items():
        picture, pools = as_picture(stack), []
        anchors = find_anchors(stack, picture, searcher.units, least)
        found = searcher.find_at(picture, anchors[searcher.can_match(anchors)], stack.shape[3])
        members = np.empty(len(found.places), MEMBER)
        for name in ("motif", "top", "left", "visible", "detail", "error"):
            members[name] = found.places[name]
        members["piece"], members["is_doubtful"] = (
            first + found.places["image"],
            searcher.doubtful(found, stack),
        )
        if pooled is not None:
            explained = np.append(~members["is_doubtful"], False)[found.owners]
            left = _unexplained(
                anchors, explained, searcher.units.mixed(grounds[first : first + len(stack)]).ravel()
            )
            image, y, x = left.pixels
            spots, descriptors, kinds = (
                spots_at(first + image, y, x),
                left.descriptors.astype(np.int16),
                left.kinds,
            )
            wanted = [kind for kind in range(2 * N_SCALES) if np.isfinite(pooled.flat[kind])]
            pools = [Pool(kind // 2, spots[kinds == kind], descriptors[kinds == kind]) for kind in wanted]
        surveys.append(Survey(members, pools))
    return _join(surveys)


def survey(sample: Sample, searcher: Searcher, max_size: int, *, with_pools: bool) -> Survey:
    pooled = least_responses(sample.units, max_size) if with_pools else None
    work = functools.partial(_survey_block, searcher, pooled, sample.grounds)
    plan = plan_memory("searching the sample", driver_bytes=sample.nbytes, task_bytes=sample.search_bytes)
    return _join(gather_pass(sample, work, title="searching the sample", minor=True, plan=plan))
