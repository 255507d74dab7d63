"""Refusing rows that cannot be compared: those that were made in different ways, and zero vectors."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._data.rows.store import ZeroVectorError
from distfrag._runtime.errors import InputError
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store


def require_same_words(name: str, reading: Mapping[str, Any], rows: Rows) -> None:
    """Refuse features that count other words than did the rows of `name`, which were made by `reading`."""
    if len({reading.get("words"), rows.origins.reading.get("words")} - {None}) > 1:
        raise InputError(
            f"the features of {name} and {rows} count different words, or come from different encoders, so "
            "they cannot be compared; make the later ones from the first by `distfrag apply`"
        )


def require_made_alike(model: Store, rows: Rows) -> None:
    """Refuse rows that were not made as a model's own were. A model of an array takes any."""
    fitted = model.notes.get("ingest", {})
    require_same_words(str(model), fitted, rows)
    if {fitted.get("log"), rows.origins.reading.get("log")} == {True, False}:
        word = "with" if fitted["log"] else "without"
        raise InputError(
            f"{model} was fitted on patches cut {word} `log=True`, unlike {rows}; ingest {word} it"
        )


@contextlib.contextmanager
def naming_zero_vectors(rows: Rows, output: Output) -> Iterator[None]:
    """Say where a zero vector came from. The output can never be finished, so it is given up."""
    try:
        yield
    except ZeroVectorError as error:
        output.abandon()
        if error.name != rows.name or not (origin := rows.origins.take(np.array([error.row]))):
            raise
        facts = ", ".join(f"{name} {column[0]}" for name, column in origin.items())
        raise ZeroVectorError(error.row, f"{rows} ({facts})") from None
