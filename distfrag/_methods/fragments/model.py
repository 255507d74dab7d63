"""What a fit learns, and its form in a store or a checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from distfrag._methods.fragments import compact
from distfrag._methods.fragments.codebook import Codebook
from distfrag._methods.fragments.coder import Coder
from distfrag._methods.fragments.settings import Settings
from distfrag._runtime.ragged import Arrays, from_planes, pack_sets, to_planes, unpack_sets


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

    def own_coder(self, n_rows: int) -> Coder:
        """Return the coder of the `n_rows` rows that were fitted.

        The sample's own label sets bound only its mean error. So they are kept, until contents move, only
        where no patch is promised more: in tiling mode, and in the published code of a whole collection.
        """
        promises_each = self.settings.mode == "pack" and n_rows > len(self.sample_rows)
        kept = self.sample_rows[:0] if self.history or promises_each else self.sample_rows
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

    def pack_learning(self) -> Arrays:
        """Return the arrays that decoding does not need."""
        return {
            **pack_sets("tiling", self.codebook.tiling_offsets, self.codebook.tiling_labels),
            "sample_gaps": to_planes(np.diff(self.sample_rows, prepend=0)),
            "merges": to_planes(self.merges.T.ravel()),
            "lengths": to_planes(self.lengths.view(np.uint64)),
            "history": np.array(self.history, np.float64),
        }


def unpack_model(settings: Settings, facts: Mapping[str, Any], arrays: Arrays) -> Model:
    """Undo `describe`, `pack_learning` and `compact.pack_fragments`."""
    codebook = Codebook(
        tuple(facts["patch_shape"]),
        facts["dtype"],
        facts["alpha"],
        facts["support_weight"],
        *compact.unpack_fragments(arrays),
        *unpack_sets("tiling", arrays),
    )
    return Model(
        settings,
        codebook,
        np.cumsum(from_planes(arrays["sample_gaps"])),
        np.ascontiguousarray(from_planes(arrays["merges"]).reshape(2, -1).T),
        from_planes(arrays["lengths"], np.uint64).view(np.float64),
        tuple(arrays["history"].tolist()),
    )
