"""Seeds: groups of anchors that look alike and that no motif explains yet."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from distfrag._answers.motifs.kernels.members import SPOT, align
from distfrag._answers.motifs.learning.sample import Sample
from distfrag._answers.motifs.searching.anchors import reach
from distfrag._neighbours.queries import Queries
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.passes import gather_pass

_NEIGHBOURS = 16
_TRIED = 5  # Anchors of each scale and sign, for each seed that is wanted.
_LARGEST_POOL = 100_000
_VALUES_AT_ONCE = 1_000_000
_SEAM = 16  # Pixels from one, within which no seed is drawn.
_LEAST_LIKENESS = 0.7  # Unrelated windows score a half.


@dataclass(frozen=True)
class Pool:
    """Unexplained anchors of one scale and sign."""

    scale: int
    spots: np.ndarray
    descriptors: np.ndarray


@dataclass(frozen=True)
class Seed:
    """The centres of windows that look alike, `radius` each way."""

    spots: np.ndarray
    radius: int
    likeness: float


def _nearest(descriptors: np.ndarray, block: Block) -> np.ndarray:
    queries = Queries(descriptors[block.start : block.stop], min(_NEIGHBOURS, len(descriptors)))
    return queries.among(descriptors).indices


def _likeness(sample: Sample, pairs: np.ndarray, scale: int) -> np.ndarray:
    """Return how many times more detail the first window of each pair has than their difference.

    The detail is a mixed difference, which is blind to slopes and to upright or level edges.
    """
    corners, radius, side = pairs.flatten(), reach(scale), 1 << scale
    corners["y"] -= radius
    corners["x"] -= radius
    windows = sample.windows(corners, 2 * radius, 2 * radius)
    windows = np.asarray(sum(windows[:, :, row::side] for row in range(side)))
    windows = np.asarray(sum(windows[..., column::side] for column in range(side)))
    twists = np.diff(np.diff(windows, axis=2), axis=3).reshape(len(pairs), 2, -1)
    gaps = np.square(twists[:, 0] - twists[:, 1])
    detail = np.where(np.isnan(gaps), 0, np.square(twists[:, 0])).sum(axis=1)
    return np.asarray(detail / (np.nansum(gaps, axis=1) + gaps.shape[1] * side**2))


def _seeds_of(sample: Sample, pool: Pool, most: int, rng: np.random.Generator) -> Iterator[Seed]:
    # A seam cuts all the letters of a line alike, and their halves would pass for motifs.
    order = rng.permutation(np.flatnonzero(~sample.is_by_seam(pool.spots, _SEAM)))[:_LARGEST_POOL]
    if len(order) < 2:
        return
    spots, radius = pool.spots[order], reach(pool.scale)
    queries = Source(min(len(order), _TRIED * most), 320)
    work = functools.partial(_nearest, pool.descriptors[order].astype(np.float32))
    found = np.concatenate(gather_pass(queries, work, title="pairing anchors", minor=True))
    groups = spots[np.column_stack([np.arange(len(found)), found])]
    # Of windows that overlap, only the first is a member.
    apart = np.maximum(*(abs(groups[axis][:, :, None] - groups[axis][:, None]) for axis in "yx"))
    overlaps = (apart < radius) & (groups["piece"][:, :, None] == groups["piece"][:, None])
    unusable = np.tril(overlaps, -1).any(axis=2)
    groups["piece"][unusable] = -1
    errors = np.empty(groups.shape, np.float32)
    align(sample.atlas, groups, radius, errors)
    groups, errors = (each[np.isfinite(errors[:, 1:]).any(axis=1)] for each in (groups, errors))
    if not len(groups):
        return
    nearest, rows = 1 + errors[:, 1:].argmin(axis=1), np.arange(len(groups))
    pairs = np.column_stack([groups[:, 0], groups[rows, nearest]])
    n_parts = 1 + pairs.size * sample.atlas.n_channels * (2 * radius) ** 2 // _VALUES_AT_ONCE
    likeness = np.concatenate(
        [_likeness(sample, each, pool.scale) for each in np.array_split(pairs, min(n_parts, len(pairs)))]
    )
    limits = 1.3 * errors[rows, nearest] + 1
    limits = limits + np.maximum(errors[rows, nearest] - 2 * sample.units.noise**2, 0)
    for row in np.flatnonzero(likeness > _LEAST_LIKENESS):
        yield Seed(groups[row, errors[row] <= limits[row]], radius, float(likeness[row]))


def choose_seeds(
    sample: Sample, pools: list[Pool], most: int, cell: int, rng: np.random.Generator
) -> list[Seed]:
    """Return the most promising seeds, no two of which have most members in the same squares of `cell`."""
    seeds = [seed for pool in pools for seed in _seeds_of(sample, pool, most, rng)]
    seeds.sort(key=lambda seed: -(len(seed.spots) - 1) * np.log(2 * seed.likeness))
    chosen: list[Seed] = []
    taken: set[tuple[int, int, int]] = set()
    for seed in seeds:
        cells = [(piece, y // cell, x // cell) for piece, y, x in seed.spots.tolist()]
        if 3 * sum(each in taken for each in cells) < len(cells):
            chosen.append(seed)
            taken.update(
                (piece, y + a, x + b) for piece, y, x in cells for a in (-1, 0, 1) for b in (-1, 0, 1)
            )
            if len(chosen) == most:
                break
    return chosen


def spots_at(piece: np.ndarray | int, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    spots = np.empty(len(y), SPOT)
    spots["piece"], spots["y"], spots["x"] = piece, y, x
    return spots
