"""Guess each row's nearest centre from their bytes, and list the rivals that those cannot rule out.

A row is *scanned*, against all centres, in tiles. It may keep a lower bound on its distance to each
(Elkan 2003), as a byte that counts *ticks*, for `revise` to work from at later steps.
"""

from typing import NamedTuple

import numpy as np

from distfrag._neighbours.kernels.bounds import unsigned
from distfrag._neighbours.kernels.distances import FullRows, RoughCenters
from distfrag._neighbours.kernels.instructions import (
    PANEL,
    ROOT_ERROR,
    add_byte_products,
    least_16,
    rough_root,
)
from distfrag._neighbours.kernels.quantised import (
    ERROR,
    OFFSET,
    SQUARE,
    STEP,
    WORD,
    Contest,
    Jury,
    Quantised,
    QuantisedCenters,
    Rivals,
    decide,
    room_for_rivals,
)
from distfrag._runtime.kernels.buffers import aligned_zeros
from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import (
    Vector,
    at_most,
    convert,
    lane,
    lane_min,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    negated,
    prefetch,
    reinterpret,
    splat,
    splat_like,
    store,
)

TILE = 6
TICKS_BELOW = 64  # Of a bound's 256 ticks, those below the row's distance when it is scanned.


class Bounds(NamedTuple):
    """Unless they are 0, ticks say that a row is at least floors[row] + ticks / per_unit from a centre."""

    ticks: np.ndarray  # (n, k) uint8, or (0, k) if none are kept
    floors: np.ndarray  # (n,) float32
    per_unit: np.float32


class Known(NamedTuple):
    """What is kept of a block's rows."""

    quantised: Quantised
    labels: np.ndarray
    bounds: Bounds
    overworn: np.ndarray  # (k,) as `revise` keeps it
    chosen: np.ndarray  # (n,) int32: it begins with the rows that are to be scanned
    are_bounded: np.ndarray  # (1,) bool: the bounds are void until a scan of all rows


class Prepared(NamedTuple):
    """The centres, in each of their forms."""

    quantised: QuantisedCenters
    rough: RoughCenters
    exact: np.ndarray


class Scratch(NamedTuple):
    scores: np.ndarray  # (TILE, k) squared distances between bytes
    leaders: np.ndarray  # (TILE, 16) the least scores, with their panel in the low bits
    reach: np.ndarray  # (TILE,) at least the distance from each row to its label
    room: tuple[Rivals, Contest]


def scratch_for(k: int) -> Scratch:
    return Scratch(
        aligned_zeros((TILE, k), np.float32),
        aligned_zeros((TILE, 16), np.int32),
        np.empty(TILE, np.float32),
        room_for_rivals(TILE * k),
    )


@inline
def _add_quad(total: Vector, quads: np.ndarray, at: int, panel: Vector) -> Vector:
    return add_byte_products(total, reinterpret(splat(lane(load(quads, at, 1), 0), PANEL), np.uint8), panel)


@inline
def panel_scores(products: Vector, row_facts: np.ndarray, panel: int, centers: QuantisedCenters) -> Vector:
    """Return the squared distances between a quantised row and a panel of centres, from their products."""
    k, first = centers.columns.shape[1], panel * PANEL
    steps = load(centers.columns, STEP * k + first, PANEL) * splat(row_facts[STEP], PANEL)
    squares = load(centers.columns, SQUARE * k + first, PANEL) + splat(row_facts[SQUARE], PANEL)
    return multiply_add(convert(products, np.float32), steps, squares)


@inline
def _note_scores(
    products: Vector, row_facts: np.ndarray, turn: int, panel: int, centers: QuantisedCenters, work: Scratch
) -> None:
    scores = panel_scores(products, row_facts, panel, centers)
    store(work.scores, turn * work.scores.shape[1] + panel * PANEL, scores)
    keys = reinterpret(least_16(scores), np.int32) & splat(np.int32(~_panel_mask(centers)), 16)
    store(
        work.leaders, turn * 16, minimum(load(work.leaders, turn * 16, 16), keys | splat(np.int32(panel), 16))
    )


@inline
def _panel_mask(centers: QuantisedCenters) -> int:
    return 0xFF if len(centers.panels) <= 0x100 else 0xFFF if len(centers.panels) <= 0x1000 else 0xFFFFF


@inline
def tile_products(
    rows: Quantised, tile: np.ndarray, centers: QuantisedCenters, panel: int
) -> tuple[Vector, ...]:
    """Multiply TILE rows by a panel of centres. In a short tile, the last row stands in for the missing."""
    quads, last, n_quads = rows.values.view(np.int32), len(tile) - 1, centers.panels.shape[1]
    i0, i1, i2 = unsigned(tile[0]), unsigned(tile[min(1, last)]), unsigned(tile[min(2, last)])
    i3, i4, i5 = unsigned(tile[min(3, last)]), unsigned(tile[min(4, last)]), unsigned(tile[last])
    width, k = quads.shape[1], centers.columns.shape[1]
    a = b = c = d = e = f = reinterpret(load(centers.columns, OFFSET * k + panel * PANEL, PANEL), np.int32)
    for quad in range(n_quads):
        signed = reinterpret(load(centers.panels, (panel * n_quads + quad) * PANEL, PANEL), np.int8)
        a = _add_quad(a, quads, i0 * width + quad, signed)
        b = _add_quad(b, quads, i1 * width + quad, signed)
        c = _add_quad(c, quads, i2 * width + quad, signed)
        d = _add_quad(d, quads, i3 * width + quad, signed)
        e = _add_quad(e, quads, i4 * width + quad, signed)
        f = _add_quad(f, quads, i5 * width + quad, signed)
    return a, b, c, d, e, f


@inline
def _score_tile(rows: Quantised, tile: np.ndarray, centers: QuantisedCenters, work: Scratch) -> None:
    """Fill work.scores and work.leaders for up to TILE rows."""
    facts, last = rows.facts, len(tile) - 1
    for turn in range(TILE):
        store(work.leaders, turn * 16, splat(np.int32(2**31 - 1), 16))
    for panel in range(len(centers.panels)):
        a, b, c, d, e, f = tile_products(rows, tile, centers, panel)
        _note_scores(a, facts[unsigned(tile[0])], 0, panel, centers, work)
        _note_scores(b, facts[unsigned(tile[min(1, last)])], 1, panel, centers, work)
        _note_scores(c, facts[unsigned(tile[min(2, last)])], 2, panel, centers, work)
        _note_scores(d, facts[unsigned(tile[min(3, last)])], 3, panel, centers, work)
        _note_scores(e, facts[unsigned(tile[min(4, last)])], 4, panel, centers, work)
        _note_scores(f, facts[unsigned(tile[last])], 5, panel, centers, work)


@inline
def as_ticks(scores: Vector, errors: Vector, floors: Vector, per_unit: np.float32) -> Vector:
    """Turn squared distances between bytes into ticks. The floors are from `floor_in_ticks`."""
    roots = rough_root(maximum(scores, splat_like(1e-24, scores)))
    below = multiply_add(errors, splat_like(-per_unit, scores), negated(floors))
    ticks = multiply_add(roots, splat_like(per_unit * (1 - 2 * ROOT_ERROR), scores), below)
    ticks = minimum(maximum(ticks, splat_like(0, scores)), splat_like(255, scores))
    return convert(convert(ticks, np.int32), np.uint8)


@inline
def floor_in_ticks(bounds: Bounds, i: int, row_error: float) -> np.float32:
    """Return row i's floor in ticks, plus one, since `_wear_down` may carry up to a tick over a step."""
    return np.float32((bounds.floors[i] + row_error) * bounds.per_unit + np.float32(1))


@inline
def others(in_use: np.ndarray, word: int, label: int) -> np.uint64:
    """Return a mask of the centres of one WORD that are neither padding nor the label."""
    return in_use[word] & ~(np.uint64(label >> 6 == word) << np.uint64(label & 63))


@inline
def _scan_some(
    rows: Quantised,
    chosen: np.ndarray,
    centers: QuantisedCenters,
    bounds: Bounds,
    labels: np.ndarray,
    rivals: Rivals,
    work: Scratch,
) -> tuple[int, int]:
    """Label the chosen rows until `rivals` may be full. Return the numbers of rows done and of rivals."""
    k, count = centers.columns.shape[1], 0
    for first in range(0, len(chosen), TILE):
        if count + TILE * k > len(rivals.rows):
            return first, count
        tile = chosen[first : first + TILE]
        for i in chosen[first + TILE : first + 2 * TILE]:
            for s in range(0, min(rows.values.shape[1], 256), WORD):
                prefetch(rows.values, i * rows.values.shape[1] + s)
        _score_tile(rows, tile, centers, work)
        for turn in range(len(tile)):
            i, start = (
                unsigned(tile[turn]),
                (lane_min(load(work.leaders, turn * 16, 16)) & _panel_mask(centers)) * PANEL,
            )
            scores = load(work.scores, turn * k + start, PANEL)
            least = lane_min(scores)
            labels[i] = label = start + lowest_bit(at_most(scores, splat(least, PANEL)))
            work.reach[turn] = (
                np.sqrt(max(least, np.float32(0)))
                + centers.facts[unsigned(label), ERROR]
                + rows.facts[i, ERROR]
            )
        for turn in range(len(tile)):
            i = unsigned(tile[turn])
            row_error, label = rows.facts[i, ERROR], labels[i]
            reach = splat(work.reach[turn] + row_error, WORD)
            bounds.floors[i] = min(work.reach[turn], 1e30) - np.float32(TICKS_BELOW) / bounds.per_unit
            floor = splat(floor_in_ticks(bounds, i, row_error), 16)
            for j in range(0, k if len(bounds.ticks) else 0, 16):
                some, slack = load(work.scores, turn * k + j, 16), load(centers.columns, ERROR * k + j, 16)
                store(bounds.ticks, i * k + j, as_ticks(some, slack, floor, bounds.per_unit))
            for word in range(k // WORD):
                scores = load(work.scores, turn * k + word * WORD, WORD)
                errors = load(centers.columns, ERROR * k + word * WORD, WORD)
                limits = reach + errors
                lanes = at_most(scores, limits * limits) & others(centers.in_use, word, label)
                while lanes:
                    rivals.rows[unsigned(count)], rivals.centers[unsigned(count)] = (
                        i,
                        word * WORD + lowest_bit(lanes),
                    )
                    lanes &= lanes - np.uint64(1)
                    count += 1
    return len(chosen), count


@lean_kernel
def choose_all(chosen: np.ndarray) -> None:
    for i in range(len(chosen)):
        chosen[i] = i


@lean_kernel
def scan(rows: FullRows, known: Known, n_chosen: int, centers: Prepared, work: Scratch) -> int:
    """Label the chosen rows, and return the number of rivals that they had."""
    jury, first, spent = Jury(rows, centers.exact, centers.rough, work.room[0], work.room[1]), 0, 0
    while first < n_chosen:
        chosen = known.chosen[first:n_chosen]
        done, count = _scan_some(
            known.quantised, chosen, centers.quantised, known.bounds, known.labels, jury.rivals, work
        )
        decide(jury, count, known.labels)
        first, spent = first + done, spent + count
    return spent
