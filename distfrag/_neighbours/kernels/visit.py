"""Rows *visit* a long list of a graph's centres, sixteen at a time, each row in a lane of its own.

Bytes only spare them exact distances that cannot matter, so what they find is the same on every processor.
"""

from typing import NamedTuple

import numpy as np

from distfrag._neighbours.kernels.bounds import first_lanes, unsigned
from distfrag._neighbours.kernels.distances import FullRows, exact_squared, factor_of, prefetch_row
from distfrag._neighbours.kernels.instructions import add_byte_products
from distfrag._neighbours.kernels.quantised import ERROR, OFFSET, SQUARE, STEP, Quantised, QuantisedCenters
from distfrag._neighbours.kernels.walk import Found, Graph, Scratch, scratch_for, try_listed
from distfrag._runtime.kernels.buffers import aligned_zeros
from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import (
    Vector,
    at_most,
    convert,
    lane,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    reinterpret,
    splat,
    square_root,
    store,
)

_LANES, _AT_ONCE = 16, 6
_MOST_ALONE = 3  # So few rows are quicker one by one.
_REACH = 3  # The line of `Party.facts` that follows STEP, SQUARE and ERROR.


class Party(NamedTuple):
    """Scratch for the rows that visit one list together."""

    quads: np.ndarray  # (width / 4, 16) int32: their bytes, four to a lane
    facts: np.ndarray  # (4, 16)
    scores: np.ndarray  # (centres, 16) squared distances between bytes
    alone: Scratch

    @classmethod
    def empty(cls, width: int, longest: int) -> "Party":
        facts, scores = (aligned_zeros((n, _LANES), np.float32) for n in (4, longest + _AT_ONCE))
        return cls(aligned_zeros((width // 4, _LANES), np.int32), facts, scores, scratch_for(longest))


@inline
def _seat(rows: Quantised, members: np.ndarray, found: Found, scale: float, party: Party) -> None:
    quads = rows.values.view(np.int32)
    for seat in range(len(members)):
        i = unsigned(members[seat])
        for quad in range(quads.shape[1]):
            party.quads[quad, seat] = quads[i, quad]
        for field in range(_REACH):
            party.facts[field, seat] = rows.facts[i, field]
        party.facts[_REACH, seat] = np.sqrt(found.squared[i]) * scale


@inline
def _add_quad(total: Vector, rows: Vector, quads: np.ndarray, at: int) -> Vector:
    return add_byte_products(total, rows, reinterpret(splat(lane(load(quads, at, 1), 0), _LANES), np.int8))


@inline
def _note_score(products: Vector, centers: QuantisedCenters, j: int, at: int, party: Party) -> Vector:
    offsets = reinterpret(splat(centers.facts[j, OFFSET], _LANES), np.int32)
    steps = load(party.facts, STEP * _LANES, _LANES) * splat(centers.facts[j, STEP], _LANES)
    squares = load(party.facts, SQUARE * _LANES, _LANES) + splat(centers.facts[j, SQUARE], _LANES)
    scores = multiply_add(convert(products + offsets, np.float32), steps, squares)
    store(party.scores, at * _LANES, scores)
    return scores


@inline
def _score(centers: QuantisedCenters, listed: np.ndarray, party: Party) -> Vector:
    """Fill in the scores, and return each row's least. Past the end, the last centre is met again."""
    quads, last, least = centers.values.view(np.int32), len(listed) - 1, splat(np.float32(np.inf), _LANES)
    n_quads = quads.shape[1]
    for at in range(0, len(listed), _AT_ONCE):
        for later in listed[at + 2 * _AT_ONCE : at + 3 * _AT_ONCE]:
            prefetch_row(centers.values, later)
            prefetch_row(centers.facts, later)
        j0, j1 = unsigned(listed[at]), unsigned(listed[min(at + 1, last)])
        j2, j3 = unsigned(listed[min(at + 2, last)]), unsigned(listed[min(at + 3, last)])
        j4, j5 = unsigned(listed[min(at + 4, last)]), unsigned(listed[min(at + 5, last)])
        a = b = c = d = e = f = splat(np.int32(0), _LANES)
        for quad in range(n_quads):
            rows = reinterpret(load(party.quads, quad * _LANES, _LANES), np.uint8)
            a = _add_quad(a, rows, quads, j0 * n_quads + quad)
            b = _add_quad(b, rows, quads, j1 * n_quads + quad)
            c = _add_quad(c, rows, quads, j2 * n_quads + quad)
            d = _add_quad(d, rows, quads, j3 * n_quads + quad)
            e = _add_quad(e, rows, quads, j4 * n_quads + quad)
            f = _add_quad(f, rows, quads, j5 * n_quads + quad)
        least = minimum(_note_score(a, centers, j0, at, party), least)
        least = minimum(_note_score(b, centers, j1, at + 1, party), least)
        least = minimum(_note_score(c, centers, j2, at + 2, party), least)
        least = minimum(_note_score(d, centers, j3, at + 3, party), least)
        least = minimum(_note_score(e, centers, j4, at + 4, party), least)
        least = minimum(_note_score(f, centers, j5, at + 5, party), least)
    return least


@inline
def _settle(
    rows: FullRows, members: np.ndarray, graph: Graph, listed: np.ndarray, found: Found, party: Party
) -> None:
    least = _score(graph.quantised, listed, party)
    errors, worst = graph.quantised.facts[:, ERROR], np.float32(0)
    for j in listed:
        worst = max(worst, errors[unsigned(j)])
    own = load(party.facts, ERROR * _LANES, _LANES)
    upper = square_root(maximum(least, splat(np.float32(0), _LANES))) + splat(worst, _LANES) + own
    reach = minimum(upper, load(party.facts, _REACH * _LANES, _LANES)) + own
    for at in range(len(listed)):
        j = unsigned(listed[at])
        limits = reach + splat(errors[j], _LANES)
        lanes = at_most(load(party.scores, at * _LANES, _LANES), limits * limits) & first_lanes(len(members))
        while lanes:
            i, lanes = unsigned(members[unsigned(lowest_bit(lanes))]), lanes & (lanes - np.uint64(1))
            squared = exact_squared(rows.values, i, graph.centers, j, factor_of(rows.factors, i), i)
            if squared < found.squared[i]:
                found.labels[i], found.squared[i] = j, squared


@lean_kernel
def visit(
    rows: FullRows,
    quantised: Quantised,
    graph: Graph,
    lists: np.ndarray,
    order: np.ndarray,
    found: Found,
    party: Party,
) -> None:
    """Give row i the first nearest centre of list `lists[i]`, if that is nearer than the one that it has.

    `order` names the rows, with those of one list together.
    """
    first = stop = unsigned(0)
    while first < len(order):
        number = lists[order[first]]
        while stop < min(len(order), first + _LANES) and lists[order[stop]] == number:
            prefetch_row(quantised.values, order[min(stop + _LANES, len(order) - 1)])
            prefetch_row(rows.values, order[stop])
            stop += 1
        members, first = order[first:stop], stop
        if len(members) > _MOST_ALONE:
            _seat(quantised, members, found, graph.scale, party)
            listed = graph.links.targets[graph.links.starts[number] : graph.links.starts[number + 1]]
            _settle(rows, members, graph, listed, found, party)
        else:
            for i in members:
                try_listed(rows, quantised, unsigned(i), graph, unsigned(number), found, party.alone)
