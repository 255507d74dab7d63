"""Groups of windows, round a seed or round a motif's members, from which workers grow candidates."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from distfrag._answers.motifs.learning.candidate import Candidate
from distfrag._answers.motifs.learning.ground import usual_ground
from distfrag._answers.motifs.learning.grow import Grower, Grown, Members
from distfrag._answers.motifs.learning.sample import Sample
from distfrag._answers.motifs.learning.seeds import Seed, spots_at
from distfrag._answers.motifs.shape import MARGIN
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.memory import plan_memory
from distfrag._runtime.passes import gather_pass

_MOST_MEMBERS, _LEAST_MEMBERS = 32, 6  # That a motif is grown from. With many channels they are few.
_GROUP_VALUES, _MANY_CHANNELS = 2_000_000, 16
_SURE_MEMBERS, _BETTER_SHARE = 3, 0.7  # With so many that fit well, a figure's worst members are left out.
_COPIES, _PLANES = 8, 3  # Of a group's windows while it is grown: with all channels, and with one.
_IN_FULL_SIGHT = 0.7
_PLACE_NATS = 3  # Beside the pixel: for the phases, and for whether it is hidden.
_GROUPS_PER_BLOCK = 8
_VALUES_PER_PASS = 16_000_000  # The windows of a pass may all be on their way to workers at once.


@dataclass(frozen=True)
class Group:
    """Corners of the windows to grow a motif from, best first, and of all members, with what each shows."""

    grown_from: np.ndarray
    spots: np.ndarray
    amounts: np.ndarray
    core: np.ndarray
    focus: np.ndarray
    refits: int

    def few(self, n_channels: int) -> np.ndarray:
        return self.grown_from[: _n_members(n_channels * self.core.size)]


def _n_members(window_values: int) -> int:
    return min(max(_GROUP_VALUES // window_values, _LEAST_MEMBERS), _MOST_MEMBERS)


def _room(side: int, max_size: int, n_channels: int) -> int:
    """Return how far the windows reach past a motif, on each side."""
    return min((max_size - side) // (1 + (n_channels > _MANY_CHANNELS)), max(side // 2, 6)) + MARGIN


def growing_bytes(max_size: int, n_channels: int) -> int:
    """Return what a task needs to grow motifs."""
    values = (
        n_channels * max(side + 2 * _room(side, max_size, n_channels) for side in range(max_size + 1)) ** 2
    )
    copies = _COPIES + _PLANES / n_channels + _groups_per_block(n_channels)
    return int(4 * values * _n_members(values) * copies)


def _groups_per_block(n_channels: int) -> int:
    return -(-_GROUPS_PER_BLOCK // n_channels)


@functools.cache
def _seed_masks(half: int, radius: int) -> tuple[np.ndarray, np.ndarray]:
    core = np.zeros((2 * half, 2 * half), bool)
    middle = slice(max(half - radius, 0), half + radius)
    core[middle, middle] = True
    return core, core / (1 + np.square(np.indices(core.shape) - half).sum(axis=0)) ** 2


def seed_group(seed: Seed, max_size: int) -> Group:
    half = min(max_size // 2, 32) + MARGIN
    spots = spots_at(seed.spots["piece"], seed.spots["y"] - half, seed.spots["x"] - half)
    return Group(spots, spots, np.ones(len(spots)), *_seed_masks(half, seed.radius), 0)


def motif_group(motif: Candidate, members: np.ndarray, max_size: int, rng: np.random.Generator) -> Group:
    support = motif.shape.support[motif.shape.box]
    room = [_room(side, max_size, len(motif.shape.content)) for side in support.shape]
    spots = spots_at(members["piece"], members["top"] - room[0], members["left"] - room[1])
    order = rng.permutation(len(members))
    order = order[np.argsort(members["visible"][order] < _IN_FULL_SIGHT, kind="stable")]
    if motif.shape.is_figure and (~members["is_doubtful"]).sum() >= _SURE_MEMBERS:
        is_good = members["error"] <= np.quantile(members["error"], _BETTER_SHARE)
        order = order[(is_good | ~members["is_doubtful"])[order]]
    core = np.pad(support, [(room[0],) * 2, (room[1],) * 2])
    rimmed = ndimage.binary_dilation(core) if motif.shape.is_figure else core
    return Group(spots[order], spots, members["detail"], rimmed, core, motif.refits + 1)


class _Windows(Source):
    in_memory = True

    def __init__(self, sample: Sample, groups: list[Group]) -> None:
        super().__init__(len(groups), _groups_per_block(sample.atlas.n_channels))
        self._sample, self._groups = sample, groups

    def _members(self, group: Group) -> Members:
        ground = usual_ground(self._sample.grounds[group.spots["piece"]])
        windows = self._sample.windows(group.few(self._sample.atlas.n_channels), *group.core.shape)
        return Members(windows, group.core, group.focus, ground, not group.refits)

    def read(self, index: int) -> list[Members]:
        return list(map(self._members, self._groups[index * self.block_rows :][: self.block_rows]))


def _grow_block(grower: Grower, block: Block) -> list[Grown | None]:
    return [grower.grow(members) for members in block.data]


def _candidate(group: Group, grown: Grown, n_pixels: int) -> Candidate:
    kept = slice(None) if group.refits else grown.members
    spots = group.spots[kept]
    spots = spots_at(spots["piece"], spots["y"] + grown.top, spots["x"] + grown.left)
    shape = replace(grown.shape, price=math.log(n_pixels / len(spots)) + _PLACE_NATS)
    return Candidate(shape, spots, float(group.amounts[kept].sum()), group.refits, grown.keys)


def grow_candidates(sample: Sample, groups: list[Group], max_size: int) -> list[Candidate]:
    work, candidates = functools.partial(_grow_block, Grower(sample.units, max_size)), []
    n_channels = sample.atlas.n_channels
    plan = plan_memory(
        "growing motifs", driver_bytes=sample.nbytes, task_bytes=growing_bytes(max_size, n_channels)
    )
    values = n_channels * np.cumsum([len(each.few(n_channels)) * each.core.size for each in groups])
    for number in np.unique(values // _VALUES_PER_PASS):
        some = [groups[each] for each in np.flatnonzero(values // _VALUES_PER_PASS == number)]
        parts = gather_pass(_Windows(sample, some), work, title="growing motifs", minor=True, plan=plan)
        pairs = zip(some, (each for part in parts for each in part), strict=True)
        candidates += [
            _candidate(group, grown, sample.n_pixels) for group, grown in pairs if grown is not None
        ]
    return candidates
