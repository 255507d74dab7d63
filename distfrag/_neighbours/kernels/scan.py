"""Guess each row's nearest centre from codes, and list the rivals that the codes cannot rule out.

A row is *scanned*, against all centres, in tiles. It may keep a lower bound on its distance to each
(Elkan 2003), in a byte, for `nearest_revise` to work from at later steps.
"""

from typing import Any, NamedTuple

import numpy as np

from distfrag._neighbours.kernels.bounds import unsigned
from distfrag._neighbours.kernels.codes import ERROR, OFFSET, SQUARE, STEP, WORD, Codes, Rivals
from distfrag._neighbours.kernels.instructions import (
    PANEL,
    ROOT_ERROR,
    add_byte_products,
    least_16,
    rough_root,
)
from distfrag._runtime.kernels.buffers import aligned_zeros
from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import (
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
LEVELS_BELOW = 64  # Of a bound's 256 levels, those below the row's distance when it is scanned.


class CodedCenters(NamedTuple):
    """Signed codes, padded to a whole WORD of centres with some that are far from everything."""

    values: np.ndarray  # (k, width) int8
    facts: np.ndarray  # (k, 4) float32, with STEP times -2
    columns: np.ndarray  # (4, k): the same
    panels: np.ndarray  # (k / PANEL, d / 4, PANEL) int32: the values again, four to a lane
    in_use: np.ndarray  # (k / WORD,) uint64: masks of the centres that are not padding


class Bounds(NamedTuple):
    """A level above 0 says that the row is at least floors[row] + level * unit from the centre."""

    levels: np.ndarray  # (n, k) uint8, or (0, k) if none are kept
    floors: np.ndarray  # (n,) float32
    per_unit: np.float32


class Scratch(NamedTuple):
    scores: np.ndarray  # (TILE, k) squared distances between codes
    leaders: np.ndarray  # (TILE, 16) the least scores, with their panel in the low bits
    reach: np.ndarray  # (TILE,) at least the distance from each row to its label


def scratch_for(k: int) -> Scratch:
    return Scratch(
        aligned_zeros((TILE, k), np.float32), aligned_zeros((TILE, 16), np.int32), np.empty(TILE, np.float32)
    )


@inline
def _add_quad(total: Any, quads: np.ndarray, at: int, panel: Any) -> Any:
    return add_byte_products(total, reinterpret(splat(lane(load(quads, at, 1), 0), PANEL), np.uint8), panel)


@inline
def _note_scores(
    products: Any, row_facts: np.ndarray, turn: int, panel: int, centers: CodedCenters, work: Scratch
) -> None:
    k, first = centers.columns.shape[1], panel * PANEL
    steps = load(centers.columns, STEP * k + first, PANEL) * splat(row_facts[STEP], PANEL)
    squares = load(centers.columns, SQUARE * k + first, PANEL) + splat(row_facts[SQUARE], PANEL)
    scores = multiply_add(convert(products, np.float32), steps, squares)
    store(work.scores, turn * k + first, scores)
    keys = reinterpret(least_16(scores), np.int32) & splat(np.int32(~_panel_mask(centers)), 16)
    store(
        work.leaders, turn * 16, minimum(load(work.leaders, turn * 16, 16), keys | splat(np.int32(panel), 16))
    )


@inline
def _panel_mask(centers: CodedCenters) -> int:
    return 0xFF if len(centers.panels) <= 0x100 else 0xFFF if len(centers.panels) <= 0x1000 else 0xFFFFF


@inline
def _score_tile(codes: Codes, tile: np.ndarray, centers: CodedCenters, work: Scratch) -> None:
    """Fill work.scores and work.leaders for up to TILE rows."""
    quads, last, n_quads = codes.values.view(np.int32), len(tile) - 1, centers.panels.shape[1]
    i0, i1, i2 = unsigned(tile[0]), unsigned(tile[min(1, last)]), unsigned(tile[min(2, last)])
    i3, i4, i5 = unsigned(tile[min(3, last)]), unsigned(tile[min(4, last)]), unsigned(tile[last])
    width, k = quads.shape[1], centers.columns.shape[1]
    for turn in range(TILE):
        store(work.leaders, turn * 16, splat(np.int32(2**31 - 1), 16))
    for panel in range(len(centers.panels)):
        a = b = c = d = e = f = reinterpret(
            load(centers.columns, OFFSET * k + panel * PANEL, PANEL), np.int32
        )
        for quad in range(n_quads):
            signed = reinterpret(load(centers.panels, (panel * n_quads + quad) * PANEL, PANEL), np.int8)
            a = _add_quad(a, quads, i0 * width + quad, signed)
            b = _add_quad(b, quads, i1 * width + quad, signed)
            c = _add_quad(c, quads, i2 * width + quad, signed)
            d = _add_quad(d, quads, i3 * width + quad, signed)
            e = _add_quad(e, quads, i4 * width + quad, signed)
            f = _add_quad(f, quads, i5 * width + quad, signed)
        _note_scores(a, codes.facts[i0], 0, panel, centers, work)
        _note_scores(b, codes.facts[i1], 1, panel, centers, work)
        _note_scores(c, codes.facts[i2], 2, panel, centers, work)
        _note_scores(d, codes.facts[i3], 3, panel, centers, work)
        _note_scores(e, codes.facts[i4], 4, panel, centers, work)
        _note_scores(f, codes.facts[i5], 5, panel, centers, work)


@inline
def as_levels(scores: Any, errors: Any, floors: Any, per_unit: Any) -> Any:
    """Turn squared distances between codes into levels. The floors are from `floor_in_levels`."""
    roots = rough_root(maximum(scores, splat_like(1e-24, scores)))
    below = multiply_add(errors, splat_like(-per_unit, scores), negated(floors))
    levels = multiply_add(roots, splat_like(per_unit * (1 - 2 * ROOT_ERROR), scores), below)
    levels = minimum(maximum(levels, splat_like(0, scores)), splat_like(255, scores))
    return convert(convert(levels, np.int32), np.uint8)


@inline
def floor_in_levels(bounds: Bounds, i: int, row_error: float) -> Any:
    """Levels are written one too low, since their wear is rounded to whole levels."""
    return np.float32((bounds.floors[i] + row_error) * bounds.per_unit + np.float32(1))


@inline
def others(in_use: np.ndarray, word: int, label: int) -> Any:
    """Return a mask of the centres of one WORD that are neither padding nor the label."""
    return in_use[word] & ~(np.uint64(label >> 6 == word) << np.uint64(label & 63))


@lean_kernel
def scan(
    codes: Codes,
    chosen: np.ndarray,
    centers: CodedCenters,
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
            for s in range(0, min(codes.values.shape[1], 256), WORD):
                prefetch(codes.values, i * codes.values.shape[1] + s)
        _score_tile(codes, tile, centers, work)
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
                + codes.facts[i, ERROR]
            )
        for turn in range(len(tile)):
            i = unsigned(tile[turn])
            row_error, label = codes.facts[i, ERROR], labels[i]
            reach = splat(work.reach[turn] + row_error, WORD)
            bounds.floors[i] = min(work.reach[turn], 1e30) - np.float32(LEVELS_BELOW) / bounds.per_unit
            floor = splat(floor_in_levels(bounds, i, row_error), 16)
            for j in range(0, k if len(bounds.levels) else 0, 16):
                some, slack = load(work.scores, turn * k + j, 16), load(centers.columns, ERROR * k + j, 16)
                store(bounds.levels, i * k + j, as_levels(some, slack, floor, bounds.per_unit))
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
