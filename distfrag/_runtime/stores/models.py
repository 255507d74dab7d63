"""The contract of a fitted model: a record that states its form on disk.

An estimator holds one such record, and derives its public attributes from it. Jobs, stores and views
handle the record, and never the estimator's insides. No record holds the rows that it was fitted to.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from distfrag._runtime.stores.arrays import RECORD, Record
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store, digest


class Array(NamedTuple):
    values: np.ndarray
    dims: Sequence[str]


class DiskForm(NamedTuple):
    """A model under the names that docs/stores.md gives. Renaming a field of the model changes none."""

    notes: Mapping[str, object]  # Plain values, for the manifest.
    arrays: Mapping[str, Array] = {}  # Those that any reader of Zarr should see.
    records: Mapping[str, Record] = {}  # Many small arrays, each group packed into one file.


class FittedModel(ABC):
    """The base of each method's `Model`, which is a frozen dataclass."""

    @abstractmethod
    def disk_form(self) -> DiskForm: ...

    @classmethod
    @abstractmethod
    def read(cls, store: Store) -> Self:
        """Return the model of a store that this release wrote, or any earlier one."""

    def write(self, output: Output) -> None:
        """Write the notes last, so that a store that has them has the whole model."""
        form = self.disk_form()
        for name, array in form.arrays.items():
            output.put(name, *array)
        for name, record in form.records.items():
            output.declare(name, (1,), RECORD, ("record",)).write_record(0, record)
        output.note(**form.notes)

    def fingerprint(self) -> str:
        form = self.disk_form()
        packed = [values for record in form.records.values() for values in record.values()]
        return digest(form.notes, *(np.asarray(array.values) for array in form.arrays.values()), *packed)
