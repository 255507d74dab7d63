"""What a fit learns, and its form in a store or a checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from distfrag._methods.fragments import compact
from distfrag._methods.fragments.codebook import Codebook
from distfrag._methods.fragments.coder import Coder, Totals
from distfrag._methods.fragments.settings import Settings
from distfrag._runtime.ragged import Arrays, from_planes, pack_sets, to_planes, unpack_sets
from distfrag._runtime.stores.models import DiskForm, FittedModel
from distfrag._runtime.stores.store import Store


@dataclass(frozen=True, eq=False)
class Model(FittedModel):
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

    def losses(self, totals: Totals) -> list[float]:
        """Return the loss per value before each round of refinement, and then that of these totals."""
        return [*self.history, totals.loss / (totals.n_patches * self.codebook.n_values)]

    def own_coder(self) -> Coder:
        """Return the coder of the rows that were fitted.

        The sample's own label sets bound only its mean error, so pack mode never keeps them. The other
        modes do, until refinement moves the contents.
        """
        is_kept = self.settings.mode != "pack" and not self.history
        return Coder(
            self.codebook, self.settings.assignment, self.sigma, self.sample_rows[: None if is_kept else 0]
        )

    def disk_form(self) -> DiskForm:
        codebook = self.codebook
        notes = {
            "patch_shape": codebook.patch_shape,
            "dtype": codebook.dtype,
            "alpha": codebook.alpha,
            "support_weight": codebook.support_weight,
            "sample": len(self.sample_rows),
        }
        learning = {  # What decoding does not need.
            **pack_sets("tiling", codebook.tiling_offsets, codebook.tiling_labels),
            "sample_gaps": to_planes(np.diff(self.sample_rows, prepend=0)),
            "merges": to_planes(self.merges.T.ravel()),
            "lengths": to_planes(self.lengths.view(np.uint64)),
            "history": np.array(self.history, np.float64),
        }
        return DiskForm(notes, records={"codebook": compact.pack_fragments(codebook), "learning": learning})

    @classmethod
    def read(cls, store: Store) -> Self:
        settings = Settings(**{field.name: store.settings[field.name] for field in fields(Settings)})
        return cls.unpack(
            settings, store.notes, store["codebook"].read_record(0) | store["learning"].read_record(0)
        )

    @classmethod
    def unpack(cls, settings: Settings, notes: Mapping[str, Any], arrays: Arrays) -> Self:
        """Return the model of the notes and the joined records of a disk form."""
        codebook = Codebook(
            tuple(notes["patch_shape"]),
            notes["dtype"],
            notes["alpha"],
            notes["support_weight"],
            *compact.unpack_fragments(arrays),
            *unpack_sets("tiling", arrays),
        )
        return cls(
            settings,
            codebook,
            np.cumsum(from_planes(arrays["sample_gaps"])),
            np.ascontiguousarray(from_planes(arrays["merges"]).reshape(2, -1).T),
            from_planes(arrays["lengths"], np.uint64).view(np.float64),
            tuple(arrays["history"].tolist()),
        )
