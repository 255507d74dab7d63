"""A model of nested dataclasses in a store: an array for each array, and a note of the rest."""

import dataclasses
import typing
from typing import Any

import numpy as np

from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store


def flatten(part: Any, name: str = "model") -> dict[str, Any]:
    """Return the arrays and plain values of a model, by names such as "model_vocabulary_centers"."""
    if dataclasses.is_dataclass(part):
        flat, members = {}, {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
    elif isinstance(part, tuple):
        flat, members = {name: len(part)}, {str(number): each for number, each in enumerate(part)}
    else:
        return {name: part}
    for key, member in members.items():
        flat |= flatten(member, f"{name}_{key}")
    return flat


def write_parts(model: Any, output: Output, **facts: Any) -> None:
    """Write a model. Its note comes last, so a store that has the note has the whole model."""
    for name, value in flatten(model).items():
        if isinstance(value, np.ndarray):
            output.put(name, value, [f"{name}_{axis}" for axis in range(value.ndim)])
        else:
            facts[name] = value
    output.note(model=facts)


def read_parts(kind: Any, store: Store, name: str = "model") -> Any:
    """Return the model of class `kind` that `write_parts` wrote."""
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        members = typing.get_type_hints(kind)
        return kind(**{key: read_parts(each, store, f"{name}_{key}") for key, each in members.items()})
    if kind is np.ndarray:
        return store[name].read()
    value = store.notes["model"][name]
    if typing.get_origin(kind) is tuple:
        return tuple(read_parts(typing.get_args(kind)[0], store, f"{name}_{i}") for i in range(value))
    return value
