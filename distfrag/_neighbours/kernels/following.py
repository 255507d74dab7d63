"""How a kernel that goes through many spans has each follow the centres, whichever the route."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload
from numba.typed import List

from distfrag._neighbours.kernels.bounds import SketchedRows
from distfrag._neighbours.kernels.direct import Labels, label_rows
from distfrag._neighbours.kernels.distances import FullRows
from distfrag._neighbours.kernels.revise import revise
from distfrag._neighbours.kernels.scan import Known
from distfrag._neighbours.kernels.sketches import find_nearest
from distfrag._runtime.kernels.jit import INLINE_OPTIONS, kernel

_KERNELS: dict[type, Callable[..., int]] = {
    Known: revise,
    SketchedRows: find_nearest,
    Labels: label_rows,
}


class Span(NamedTuple):
    rows: FullRows
    state: Any  # What the route knows of the rows, with their `labels`.
    weights: np.ndarray  # Empty for weights of one.


@kernel
def listed(first: Span) -> list[Span]:
    """Begin a list that kernels take as it is. Its own methods would be compiled anew in each process."""
    spans: list[Span] = List()
    spans.append(first)
    return spans


@kernel
def append(spans: list[Span], span: Span) -> None:
    spans.append(span)


def follow(span: Span, arguments: tuple[object, ...]) -> None:
    """Label a span, given its route's `arguments`. Only kernels can call it."""
    raise NotImplementedError


@overload(follow, jit_options=INLINE_OPTIONS, strict=False)
def _by_type_of_state(span: types.NamedTuple, arguments: types.Tuple) -> Callable[..., int]:
    update = _KERNELS[span[1].instance_class]
    return lambda span, arguments: update(span.rows, span.state, *arguments)
