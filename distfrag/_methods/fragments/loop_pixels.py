"""The merge loop's state for a range of pixels: all of them in one process, or a shard on a worker."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from distfrag._methods.fragments.kernels.merge_bitsets import list_pixels, share_in_bitsets, tally_bitsets
from distfrag._methods.fragments.kernels.merge_lists import (
    LANES,
    SCRATCH,
    Lists,
    fill_lists,
    share_in_lists,
    tally_lists,
)
from distfrag._methods.fragments.kernels.merge_values import (
    BLOCK,
    ROUNDING_ERROR,
    STEPS,
    Values,
    fill_rows,
    read_contents,
)
from distfrag._methods.fragments.loop_log import extended, extended_table, first_table
from distfrag._runtime.errors import InputError
from distfrag._runtime.kernels.buffers import aligned_zeros

# Bitsets give way to lists at this many fragments a patch. By then a pivot holds about a fifth of
# the pixels, where lists become the faster, and bitsets never take more than O(n d) memory.
BITSETS_PER_PATCH = 3
MAX_SLOTS = 2**32 - 2 * LANES  # List entries have 32-bit numbers.
_FILL_VALUES = 1 << 18
_LARGEST_FLOAT = 1e140  # Squares, and their sums, stay finite.


@dataclass(frozen=True)
class Scale:
    """How a sample's values are held. Every shard uses that of the whole sample."""

    sample_type: np.dtype
    moment_type: type
    alpha: float
    low: float
    unit: float
    trusted: float

    @property
    def whole(self) -> bool:
        return self.sample_type.kind != "f"


def scale_of(sample: np.ndarray, alpha: float) -> Scale:
    """Choose the narrowest exact moments and the finest safe quantising, or refuse the sample."""
    n, _, channels = sample.shape
    low, high = sample.min().item(), sample.max().item()
    if sample.dtype.kind == "f":
        if not (abs(float(low)) <= _LARGEST_FLOAT and abs(float(high)) <= _LARGEST_FLOAT):
            raise InputError(
                f"the patches hold NaN, inf or values beyond {_LARGEST_FLOAT:g}; replace or rescale them"
            )
        moment_type: type = np.float64
        finest = max(float(high - low) * 2.0**-30, 1e-140)
    else:
        squares = (high - low) ** 2 * n * channels
        if squares >= 2**52:
            raise InputError(
                f"integers from {low} to {high} span too much for exact sums over {n} patches; "
                "convert the patches to float64"
            )
        moment_type, finest = np.int32 if squares < 2**31 else np.float64, 0.5
    alpha = min(alpha, 10 * _LARGEST_FLOAT**2)  # No error comes near that.
    unit = max(math.sqrt(alpha * channels), finest)
    trusted = max(0.0, 65535 - ROUNDING_ERROR - float(high - low) * STEPS / unit)
    return Scale(sample.dtype, moment_type, alpha, low, unit, trusted)


def content_type(sample_type: DTypeLike) -> np.dtype:
    dtype = np.dtype(sample_type)
    return np.dtype(np.float64) if dtype.kind == "f" else dtype.newbyteorder("=")


def state_bytes(n: int, pixels: int, channels: int, moment_type: DTypeLike, sample_type: DTypeLike) -> int:
    """Return the most memory that `Pixels` needs."""
    content_bytes = content_type(sample_type).itemsize
    rows = (channels + 1) * np.dtype(moment_type).itemsize + 2 * channels
    lists = 4 + max(8 + 2 * channels, 4 + content_bytes * channels)  # Entries give way to the contents.
    return n * (pixels * (rows + lists) + 4 * BLOCK * channels + BITSETS_PER_PATCH * (pixels // 8 + 8))


class Contents(NamedTuple):
    """Every fragment's size, their pixels and values one after the other, and each pixel's error."""

    sizes: np.ndarray
    pixels: np.ndarray
    values: np.ndarray
    errors: np.ndarray


class Pixels:
    """The fragments of a sample (n, pixels, channels) after the first `applied` decisions of a log."""

    def __init__(self, sample: np.ndarray, scale: Scale, each: Callable[..., Any] = map) -> None:
        n, pixels, channels = sample.shape
        self.scale, self.n_pixels, self.applied = scale, pixels, 0
        self.table = first_table(n, pixels)
        self.values = Values(
            aligned_zeros((n, pixels, channels + 1), scale.moment_type),
            # An odd number of blocks, or the starts of all rows would crowd into a few cache sets.
            aligned_zeros((n, -(-pixels // BLOCK) | 1, channels, BLOCK), np.int16),
            scale.whole,
            scale.alpha,
            scale.unit,
            0.0 if scale.whole else float(scale.low),
            scale.trusted,
        )
        step = max(1, _FILL_VALUES // (pixels * channels))
        list(each(lambda first: self._fill(first, sample[first : first + step]), range(0, n, step)))
        self.lists: Lists | None = None
        self._final: tuple[np.ndarray, np.ndarray] | None = None
        self._n_bitsets = int(BITSETS_PER_PATCH * n)
        self.bits = aligned_zeros((self._n_bitsets + 16, 2 * -(-pixels // (2 * BLOCK))), np.uint32)
        self.bits[:n, : pixels // BLOCK] = 2**BLOCK - 1
        if pixels % BLOCK:
            self.bits[:n, pixels // BLOCK] = 2 ** (pixels % BLOCK) - 1

    def _fill(self, first: int, patches: np.ndarray) -> None:
        if self.scale.whole and self.scale.low:
            # Differences are small, so they come out right even where the conversion wraps.
            patches = patches.astype(np.int64) - np.array(self.scale.low, patches.dtype).astype(np.int64)
        fill_rows(self.values, first, np.array(patches, self.scale.moment_type, order="C"))

    @property
    def n_fragments(self) -> int:
        return int(self.table.n_fragments[0])

    def _supports(self) -> tuple[np.ndarray, np.ndarray]:
        """Return where each fragment's pixels start, and those pixels."""
        if self.lists is not None:
            return self.lists.start, self.lists.pixels
        sizes = self.table.size
        pixels = np.empty(sizes.sum(), np.uint32)
        list_pixels(self.bits, self.n_fragments, pixels)
        return np.cumsum(sizes) - sizes, pixels

    def _switch_to_lists(self) -> None:
        start, pixels = self._supports()
        self.bits = self.bits[:0].copy()
        entries, channels = len(pixels) + LANES, self.values.quantised.shape[2]
        self.lists = Lists(
            start,
            pixels,
            first=np.zeros(self.n_pixels, np.int64),
            length=np.zeros(self.n_pixels, np.int64),
            owner=np.zeros(entries, np.uint32),
            quantised=np.zeros((channels, entries), np.int16),
            reach=np.zeros(entries, np.uint32),
            marks=np.zeros(self.n_pixels, np.uint8),
            found=np.zeros(self.n_pixels + 1, np.uint32),
        )
        fill_lists(self.table, self.values.quantised, self.lists, start.copy())

    def reserve(self, merges: int) -> int:
        """Make room for at least one more merge and at most this many. Return how many."""
        if self.lists is None and self.n_fragments == self._n_bitsets:
            self._switch_to_lists()
        if self.lists is None:
            merges = min(merges, self._n_bitsets - self.n_fragments)
        if (needed := self.n_fragments + merges) > len(self.table.size):
            self.table = extended_table(self.table, 2 * needed)
            if self.lists is not None:
                self.lists = self.lists._replace(start=extended(self.lists.start, 2 * needed))
        return merges

    def share(self, a: int, b: int, *, merge: bool = False) -> int:
        """Count the pixels that a and b share, and if `merge` give them to a new fragment."""
        if merge:
            self.reserve(1)
        if self.lists is None:
            return int(share_in_bitsets(self.table, self.values, self.bits, a, b, merge))
        return int(share_in_lists(self.table, self.values, self.lists, a, b, merge))

    def replay(self, decisions: np.ndarray) -> None:
        """Apply the decisions that follow those already applied."""
        for a, b, _ in decisions.tolist():
            if b >= 0:
                self.share(a, b, merge=True)
            self.applied += 1

    def counts(self, pivot: int, others: Sequence[int], coming: int) -> np.ndarray:
        """Return what the pivot shares with each of `others`.

        Unless `coming` is -1, upper bounds on what it shares with every fragment follow.
        """
        counts = np.zeros(len(others) + (0 if coming < 0 else self.n_fragments), np.int32)
        counts[: len(others)] = [self.share(pivot, other) for other in others]
        bounds, quantised = counts[len(others) :], self.values.quantised
        if coming < 0:
            return counts
        if self.lists is None:
            tally_bitsets(self.table, quantised, self.bits, coming, bounds)
        else:
            tally_lists(self.table, quantised, self.lists, coming, 0, 1, np.empty(SCRATCH, np.uint32), bounds)
        return counts

    def contents(self) -> Contents:
        """Return the result. This ends the loop: what searches need is freed first."""
        self._final = self._final or self._supports()
        self.lists, self.bits = None, self.bits[:0].copy()
        (start, held), scale = self._final, self.scale
        sizes, channels = self.table.size[: self.n_fragments], self.values.quantised.shape[2]
        pixels, errors = np.empty(sizes.sum(), np.int32), np.zeros(self.n_pixels)
        values = np.empty((len(pixels), channels), content_type(scale.sample_type))
        above_low = values.view(f"u{values.itemsize}") if scale.whole else values
        read_contents(self.table, self.values, start, held, pixels, above_low, errors)
        if scale.whole and scale.low:
            values += np.array(scale.low, values.dtype)
        return Contents(sizes, pixels, values, errors)
