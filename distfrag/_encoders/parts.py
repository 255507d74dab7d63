"""The disk form of a model that is made of nested dataclasses, its *parts*.

Each field states its name on disk, which follows that of its part, as in "model_vocabulary_centers".
A part that may be of several classes has a `tag`, which is stored too.
"""

import dataclasses
import typing
from collections.abc import Iterator, Mapping
from types import UnionType
from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np

from distfrag._runtime.stores.store import Store

P = TypeVar("P")


class Stored(NamedTuple):
    """The annotation of a field that is stored under `name`. One that older stores lack needs a default."""

    name: str


def _stored(kind: type, prefix: str) -> Iterator[tuple[str, Any, str]]:
    """Yield the name, the type and the name on disk of each stored field."""
    for field, hint in typing.get_type_hints(kind, include_extras=True).items():
        if typing.get_origin(hint) is Annotated:
            inner, mark = typing.get_args(hint)
            yield field, inner, f"{prefix}_{mark.name}"


def flatten(part: object, name: str) -> dict[str, Any]:
    """Return the arrays and plain values of a part, by their names on disk. A tuple gives its length too."""
    if dataclasses.is_dataclass(part):
        flat = {name: part.tag} if hasattr(part, "tag") else {}
        members = {key: getattr(part, field) for field, _, key in _stored(type(part), name)}
    elif isinstance(part, tuple):
        flat, members = {name: len(part)}, {f"{name}_{number}": each for number, each in enumerate(part)}
    else:
        return {} if part is None else {name: part}
    for key, member in members.items():
        flat |= flatten(member, key)
    return flat


def read_part(kind: type[P], store: Store, name: str, **shared: object) -> P:
    """Return the part that `flatten` took apart. `shared` values go to every part that has such a field."""
    values: Mapping[str, Any] = {**store.notes["model"], **store.arrays}

    def read(hint: Any, key: str) -> Any:
        if isinstance(hint, UnionType):
            choices = typing.get_args(hint)
            hint = next(each for each in choices if not hasattr(each, "tag") or each.tag == values[key])
        if dataclasses.is_dataclass(hint) and isinstance(hint, type):
            return read_part(hint, store, key, **shared)
        if typing.get_origin(hint) is tuple:
            return tuple(read(typing.get_args(hint)[0], f"{key}_{number}") for number in range(values[key]))
        return values[key].read() if hint is np.ndarray else values[key]

    def is_there(key: str) -> bool:
        return any(each == key or each.startswith(f"{key}_") for each in values)

    found = {field: read(hint, key) for field, hint, key in _stored(kind, name) if is_there(key)}
    return kind(
        **found, **{field: value for field, value in shared.items() if field in typing.get_type_hints(kind)}
    )
