"""What a fit of syntax analysis is asked, what it learns, and its form in a store."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from distfrag._methods.syntax.grammar import Grammar
from distfrag._methods.syntax.sets import Collection
from distfrag._runtime.errors import InputError
from distfrag._runtime.parameters import seed_from, whole_number
from distfrag._runtime.stores.models import Array, DiskForm, FittedModel
from distfrag._runtime.stores.store import Store

AUTO_SAMPLE = 5000
_GRAMMAR_DIMS = {
    "rules": ("rule", "pair"),
    "labels": ("rule",),
    "classes": ("class", "pair"),
    "rules_per_level": ("level",),
    "classes_per_level": ("level",),
}


@dataclass(frozen=True)
class Settings:
    max_rules: int
    max_classes: int
    max_levels: int | None
    sample: int | str | None
    seed: int

    def sample_size(self, n_sets: int) -> int:
        if self.sample is None:
            return n_sets
        return min(n_sets, AUTO_SAMPLE if self.sample == "auto" else int(self.sample))


@dataclass(frozen=True)
class Model(FittedModel):
    """A grammar, and what it was learned on: these rows of a collection with this width and codebook."""

    settings: Settings
    grammar: Grammar
    sample_rows: np.ndarray
    n_symbols: int
    codebook: str | None

    def check(self, collection: Collection) -> None:
        if self.codebook and collection.codebook and self.codebook != collection.codebook:
            raise InputError(
                "this code was made with another codebook than the grammar was learned on, so its labels "
                "mean other fragments; code the patches with that one (`distfrag apply`, or `encode`)"
            )

    def disk_form(self) -> DiskForm:
        notes = {"sample": len(self.sample_rows), "n_symbols": self.n_symbols, "codebook": self.codebook}
        arrays = {name: Array(values, _GRAMMAR_DIMS[name]) for name, values in self.grammar.arrays().items()}
        return DiskForm(notes, {**arrays, "sample_indices": Array(self.sample_rows, ("sample",))})

    @classmethod
    def read(cls, store: Store) -> Self:
        grammar = Grammar(**{name: store[name].read() for name in _GRAMMAR_DIMS})
        sample_rows, notes = store["sample_indices"].read(), store.notes
        return cls(Settings(**store.settings), grammar, sample_rows, notes["n_symbols"], notes["codebook"])


def checked_settings(
    max_rules: object, max_classes: object, max_levels: object, sample: object, seed: object
) -> Settings:
    if isinstance(sample, str) and sample != "auto":
        raise InputError(f"`sample` must be 'auto', a number of sets, or None for all, not {sample!r}")
    return Settings(
        whole_number("max_rules", max_rules, least=0),
        whole_number("max_classes", max_classes, least=0),
        None if max_levels is None else whole_number("max_levels", max_levels, least=0),
        sample if sample is None or isinstance(sample, str) else whole_number("sample", sample),
        seed_from(seed),
    )
