"""What a fit learns, and its form in a store or a checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from distfrag._fragments import compact
from distfrag._fragments.codebook import Codebook
from distfrag._fragments.coder import Coder
from distfrag._fragments.settings import Settings


@dataclass(frozen=True, eq=False)
class Model:
    """A codebook with the story of its making.

    `lengths` is the length of the sample's code after each merge, and `history` the loss per value that each
    finished round of refinement started from.
    """

    settings: Settings
    codebook: Codebook
    sample_rows: np.ndarray
    merges: np.ndarray
    lengths: np.ndarray
    history: tuple[float, ...] = ()

    @property
    def sigma(self) -> float | None:
        return self.settings.sigma_for(self.codebook.alpha)

    def own_coder(self) -> Coder:
        """Return the coder of the rows that were fitted. The sample's label sets hold until contents move."""
        kept = self.sample_rows[:0] if self.history else self.sample_rows
        return Coder(self.codebook, self.settings.mode, self.sigma, kept)

    def describe(self) -> dict[str, Any]:
        """Return the small facts, which go into a manifest."""
        codebook = self.codebook
        return {
            "patch_shape": codebook.patch_shape,
            "dtype": codebook.dtype,
            "alpha": codebook.alpha,
            "support_weight": codebook.support_weight,
        }

    def pack_learning(self) -> compact.Arrays:
        """Return the arrays that decoding does not need."""
        return {
            **compact.pack_sets("tiling", self.codebook.tiling_offsets, self.codebook.tiling_labels),
            "sample_gaps": compact.to_planes(np.diff(self.sample_rows, prepend=0)),
            "merges": compact.to_planes(self.merges.T.ravel()),
            "lengths": compact.to_planes(self.lengths.view(np.uint64)),
            "history": np.array(self.history, np.float64),
        }


def unpack_model(settings: Settings, facts: Mapping[str, Any], arrays: compact.Arrays) -> Model:
    """Undo `describe`, `pack_learning` and `compact.pack_fragments`."""
    codebook = Codebook(
        tuple(facts["patch_shape"]),
        facts["dtype"],
        facts["alpha"],
        facts["support_weight"],
        *compact.unpack_fragments(arrays),
        *compact.unpack_sets("tiling", arrays),
    )
    return Model(
        settings,
        codebook,
        np.cumsum(compact.from_planes(arrays["sample_gaps"])),
        np.ascontiguousarray(compact.from_planes(arrays["merges"]).reshape(2, -1).T),
        compact.from_planes(arrays["lengths"], np.uint64).view(np.float64),
        tuple(arrays["history"].tolist()),
    )
