"""A set of fragments, and the code of a block of patches in terms of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from distfrag._methods.fragments.kernels.decode import paste, total_error
from distfrag._runtime.ragged import offsets_of, pick_runs


class Record(NamedTuple):
    """The code of some patches: their label sets, each sorted, and the pixels that these leave out.

    `private` (pixels, channels) holds those pixels patch by patch in raster order. Their positions follow
    from the labels. `private_offsets` counts pixels.
    """

    offsets: np.ndarray
    labels: np.ndarray
    private_offsets: np.ndarray
    private: np.ndarray

    @property
    def n_patches(self) -> int:
        return len(self.offsets) - 1

    def take(self, rows: np.ndarray) -> "Record":
        offsets, labels = pick_runs(self.offsets, rows)
        private_offsets, private = pick_runs(self.private_offsets, rows)
        return Record(offsets, self.labels[labels], private_offsets, self.private[private])

    def length(self, support_weight: float) -> float:
        """Return the symbols that these patches add to a code."""
        with_private = np.count_nonzero(np.diff(self.private_offsets))
        return float(
            len(self.labels) + self.n_patches + support_weight * len(self.private) + 3 * with_private
        )


def join_records(records: Sequence[Record]) -> Record:
    return Record(
        offsets_of(np.concatenate([np.diff(record.offsets) for record in records])),
        np.concatenate([record.labels for record in records]),
        offsets_of(np.concatenate([np.diff(record.private_offsets) for record in records])),
        np.concatenate([record.private for record in records]),
    )


class Layout(NamedTuple):
    """Fragments as the kernels read them: value by value."""

    starts: np.ndarray
    positions: np.ndarray
    contents: np.ndarray


@dataclass(frozen=True, eq=False)
class Codebook:
    """Fragment j has the `contents` (entries, channels) at `pixels`, from offsets[j] to offsets[j + 1].

    `tiling_offsets` and `tiling_labels` are the label sets of the sample that it was learned on, and
    `dtype` is that sample's type.
    """

    patch_shape: tuple[int, ...]
    dtype: str
    alpha: float
    support_weight: float
    offsets: np.ndarray
    pixels: np.ndarray
    contents: np.ndarray
    tiling_offsets: np.ndarray
    tiling_labels: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getstate__(self) -> dict[str, Any]:
        # Workers rebuild the layouts faster than they would receive them.
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def channels(self) -> int:
        return int(self.contents.shape[1])

    @property
    def n_values(self) -> int:
        return math.prod(self.patch_shape)

    @property
    def n_pixels(self) -> int:
        return self.n_values // self.channels

    @property
    def length(self) -> float:
        """The symbols that the fragments themselves take."""
        return self.support_weight * len(self.pixels) + 2 * len(self)

    @cached_property
    def layout(self) -> Layout:
        """The fragments in order, with their contents in the narrowest float type that holds them exactly."""
        positions = self.pixels.astype(np.uint32)[:, None] * np.uint32(self.channels)
        return Layout(
            self.offsets * self.channels,
            (positions + np.arange(self.channels, dtype=np.uint32)).ravel(),
            self.contents.ravel().astype(np.promote_types(self.contents.dtype, np.float32)),
        )

    @cached_property
    def by_saving(self) -> tuple[Layout, np.ndarray, np.ndarray]:
        """The fragments that are cheaper than their pixels, largest first, with their numbers and savings."""
        savings = self.support_weight * np.diff(self.offsets) - 1.0
        order = np.argsort(-savings, kind="stable")[: np.count_nonzero(savings > 0)]
        starts, entries = pick_runs(self.layout.starts, order)
        layout = Layout(starts, self.layout.positions[entries], self.layout.contents[entries])
        return layout, order.astype(np.int32), savings[order]

    def tilings(self, chosen: np.ndarray) -> Record:
        """Return the code of patches that have the label sets of these members of the sample."""
        offsets, at = pick_runs(self.tiling_offsets, chosen)
        return Record(offsets, self.tiling_labels[at], np.zeros(len(chosen) + 1, np.int64), self.contents[:0])

    def decode(self, record: Record) -> np.ndarray:
        starts, positions, _ = self.layout
        rows = np.zeros((record.n_patches, self.n_values), self.contents.dtype)
        contents, private = self.contents.ravel(), record.private.ravel()
        covered = np.empty(self.n_values, bool)
        paste(record.offsets, record.labels, starts, positions, contents, private, covered, rows)
        return rows.reshape(-1, *self.patch_shape)

    def fragment_maps(self, record: Record) -> np.ndarray:
        """Return each pixel's fragment, or -1 if it is private, in the patches' shape without channels."""
        owners = np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.offsets))
        maps = np.full((record.n_patches, self.n_pixels), -1, np.int32)
        pixels, covered = self.pixels.astype(np.uint32), np.empty(self.n_pixels, bool)
        paste(record.offsets, record.labels, self.offsets, pixels, owners, owners[:0], covered, maps)
        return maps if len(self.patch_shape) == 1 else maps.reshape(-1, *self.patch_shape[:2])

    def error(self, rows: np.ndarray, record: Record, sigma: float | None = None) -> float:
        """Return the rows' total squared error under their code, or with `sigma` their total weak loss."""
        return float(total_error(rows, record.offsets, record.labels, *self.layout, weak_scale(sigma)))


def weak_scale(sigma: float | None) -> float:
    """Return 1 / (2 sigma^2). The squared loss, which has no sigma, is the limit at 0."""
    return 0.0 if sigma is None else 0.5 / sigma**2
