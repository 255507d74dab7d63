"""*Sweep* rows past all centres on the matrix unit, as `scan` does on vector registers.

Centres come a *section* at a time, as many as stay in cache, and a section a *panel* of WORD at a time.
"""

from typing import NamedTuple

import numpy as np

from distfrag._neighbours.kernels import amx
from distfrag._neighbours.kernels.amx import LINES, SHAPES, TILE
from distfrag._neighbours.kernels.bounds import unsigned
from distfrag._neighbours.kernels.instructions import least_16
from distfrag._neighbours.kernels.quantised import ERROR, OFFSET, SQUARE, STEP, WORD, Quantised, Rivals
from distfrag._neighbours.kernels.scan import Bounds, as_ticks, floor_in_ticks, others
from distfrag._runtime.kernels.buffers import aligned_zeros
from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import (
    Vector,
    at_most,
    convert,
    lane_min,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    reinterpret,
    splat,
    square_root,
    store,
)

MOST_PANELS = 32  # In a section. A power of two, since a leader keeps its panel in its low bits.
_SHORT_OF_LEAST = 1 - 2.0**-16  # Those bits may hide a score that is a little less.


class Section(NamedTuple):
    """Centres from number `first` on."""

    first: int
    in_use: np.ndarray  # (panels,) uint64: masks of the centres that are not padding
    values: np.ndarray  # (4 panels, width / 4, LINES) int32: signed bytes, four to a lane
    facts: np.ndarray  # (panels, 4, WORD) float32, with STEP times -2
    errors: np.ndarray  # (panels, 16): the greatest of every sixteenth centre of a panel


class Best(NamedTuple):
    """Each row's nearest centre in the sections so far, once its rivals are decided, and how far that is."""

    labels: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class Scratch(NamedTuple):
    rows: np.ndarray  # (width / WORD, TILE, WORD) the bytes of a tile
    facts: np.ndarray  # (TILE, 4)
    products: np.ndarray  # (panels, TILE, WORD)
    least: np.ndarray  # (panels, TILE, 16) the least score of every sixteenth centre of a panel
    leaders: np.ndarray  # (TILE, 16) the least of those, with their panel in the low bits
    roots: np.ndarray  # (TILE,) of the least score
    guesses: np.ndarray  # (TILE,) the centre that has it
    near: np.ndarray  # The panels that may hold a rival, each as turn * MOST_PANELS + panel
    lanes: np.ndarray  # For each of those, a mask of the rivals


def scratch_for(width: int) -> Scratch:
    return Scratch(
        rows=aligned_zeros((width // WORD, TILE, WORD), np.uint8),
        facts=aligned_zeros((TILE, 4), np.float32),
        products=aligned_zeros((MOST_PANELS, TILE, WORD), np.int32),
        least=aligned_zeros((MOST_PANELS, TILE, 16), np.float32),
        leaders=aligned_zeros((TILE, 16), np.int32),
        roots=np.zeros(TILE, np.float32),
        guesses=np.zeros(TILE, np.int32),
        near=np.zeros(TILE * MOST_PANELS + 1, np.int32),
        lanes=np.zeros(TILE * MOST_PANELS, np.uint64),
    )


@inline
def _fact(section: Section, panel: int, field: int) -> Vector:
    return load(section.facts, (4 * panel + field) * WORD, WORD)


@inline
def _scores(turn: int, section: Section, panel: int, work: Scratch) -> Vector:
    """Return the squared distances between the bytes of a row and a panel, less the row's square."""
    products = load(work.products, (panel * TILE + turn) * WORD, WORD)
    products = convert(products + reinterpret(_fact(section, panel, OFFSET), np.int32), np.float32)
    steps = _fact(section, panel, STEP) * splat(work.facts[unsigned(turn), STEP], WORD)
    return multiply_add(products, steps, _fact(section, panel, SQUARE))


@inline
def _note_least(first: int, stop: int, section: Section, panel: int, work: Scratch) -> None:
    for turn in range(first, stop):
        least = least_16(_scores(turn, section, panel, work)) + splat(work.facts[unsigned(turn), SQUARE], 16)
        store(work.least, (panel * TILE + turn) * 16, least)
        keys = reinterpret(least, np.int32) & splat(np.int32(-MOST_PANELS), 16) | splat(np.int32(panel), 16)
        store(work.leaders, turn * 16, minimum(load(work.leaders, turn * 16, 16), keys))


@inline
def _multiply(rows: Quantised, tile: np.ndarray, coming: np.ndarray, section: Section, work: Scratch) -> None:
    """While the unit multiplies a tile by one panel, score the one before, and fetch the coming rows."""
    n_panels, n_words, width = len(section.facts), len(work.rows), rows.values.shape[1]
    for turn in range(len(tile)):
        for word in range(n_words):
            values = load(rows.values, tile[turn] * width + word * WORD, WORD)
            store(work.rows, (word * TILE + turn) * WORD, values)
        store(work.facts, 4 * turn, load(rows.facts, 4 * tile[turn], 4))
        store(work.leaders, turn * 16, splat(np.int32(2**31 - 1), 16))
    share = -(-TILE // (2 * n_words))
    for panel in range(n_panels):
        noted = 0 if panel else len(tile)
        for half in range(2 * panel, 2 * panel + 2):
            fetched = coming[half * TILE // (2 * n_panels) : (half + 1) * TILE // (2 * n_panels)]
            for word in range(n_words):
                at = (2 * half * n_words + word) * LINES * LINES
                halves = at, at + n_words * LINES * LINES
                amx.add_products(work.rows, word * TILE * WORD, section.values, halves)
                for i in fetched:
                    prefetch(rows.values, i * width + word * WORD)
                _note_least(noted, min(noted + share, len(tile)), section, panel - 1, work)
                noted += share
            amx.take_sums(work.products, panel * TILE * WORD + half % 2 * TILE)
    _note_least(0, len(tile), section, n_panels - 1, work)


@inline
def _guess(tile: np.ndarray, section: Section, best: Best, work: Scratch) -> None:
    """Take the centre with the least score as a row's label, if it rules the label so far out."""
    for turn in range(len(tile)):
        work.guesses[turn] = lane_min(load(work.leaders, turn * 16, 16)) & (MOST_PANELS - 1)
    for turn in range(len(tile)):
        scores = _scores(turn, section, unsigned(work.guesses[turn]), work)
        least = lane_min(scores)
        work.guesses[turn] = work.guesses[turn] * WORD + lowest_bit(at_most(scores, splat(least, WORD)))
        work.roots[turn] = least + work.facts[turn, SQUARE]
    store(work.roots, 0, square_root(maximum(load(work.roots, 0, TILE), splat(np.float32(0), TILE))))
    for turn in range(len(tile)):
        i, j = unsigned(tile[turn]), unsigned(work.guesses[turn])
        error = work.facts[turn, ERROR] + section.facts[unsigned(j >> 6), ERROR, unsigned(j & 63)]
        upper = work.roots[turn] + error
        if section.first == 0 or upper < best.lower[i]:
            best.labels[i], best.lower[i], best.upper[i] = section.first + j, work.roots[turn] - error, upper
        best.upper[i] = min(best.upper[i], upper)


@inline
def _list_rivals(
    tile: np.ndarray, section: Section, best: Best, rivals: Rivals, count: int, work: Scratch
) -> int:
    n_near = 0
    for turn in range(len(tile)):
        reach = splat(best.upper[unsigned(tile[turn])] + work.facts[turn, ERROR], 16)
        for panel in range(len(section.facts)):
            limits = reach + load(section.errors, panel * 16, 16)
            work.near[unsigned(n_near)] = turn * MOST_PANELS + panel
            n_near += at_most(load(work.least, (panel * TILE + turn) * 16, 16), limits * limits) != 0
    n_kept = 0
    for at in range(n_near):
        turn, panel = unsigned(work.near[at]) // MOST_PANELS, unsigned(work.near[at]) % MOST_PANELS
        i, facts = unsigned(tile[unsigned(turn)]), work.facts[unsigned(turn)]
        scores = _scores(turn, section, panel, work) + splat(facts[SQUARE], WORD)
        limits = splat(best.upper[i] + facts[ERROR], WORD) + _fact(section, panel, ERROR)
        lanes = at_most(scores, limits * limits) & others(
            section.in_use, panel, best.labels[i] - section.first
        )
        work.near[unsigned(n_kept)], work.lanes[unsigned(n_kept)] = work.near[at], lanes
        n_kept += lanes != 0
    for at in range(n_kept):
        turn, panel = unsigned(work.near[at]) // MOST_PANELS, unsigned(work.near[at]) % MOST_PANELS
        i, lanes = unsigned(tile[unsigned(turn)]), work.lanes[at]
        nearest = work.roots[unsigned(turn)] * _SHORT_OF_LEAST - work.facts[unsigned(turn), ERROR]
        while lanes:
            place = unsigned(lowest_bit(lanes))
            rivals.rows[unsigned(count)] = i
            rivals.centers[unsigned(count)] = section.first + panel * WORD + place
            best.lower[i] = min(best.lower[i], nearest - section.facts[unsigned(panel), ERROR, place])
            lanes &= lanes - np.uint64(1)
            count += 1
    return count


@inline
def _write_ticks(tile: np.ndarray, section: Section, bounds: Bounds, work: Scratch) -> None:
    for turn in range(len(tile)):
        i, square = unsigned(tile[turn]), splat(work.facts[turn, SQUARE], WORD)
        floor = splat(floor_in_ticks(bounds, i, work.facts[turn, ERROR]), WORD)
        for panel in range(len(section.facts)):
            scores, errors = _scores(turn, section, panel, work) + square, _fact(section, panel, ERROR)
            at = i * bounds.ticks.shape[1] + section.first + panel * WORD
            store(bounds.ticks, at, as_ticks(scores, errors, floor, bounds.per_unit))


@lean_kernel
def sweep(
    rows: Quantised,
    chosen: np.ndarray,
    section: Section,
    bounds: Bounds,
    best: Best,
    rivals: Rivals,
    work: Scratch,
) -> tuple[int, int]:
    """Label the chosen rows until `rivals` may be full. Return the numbers of rows done and of rivals.

    Vector ticks are written above the floors as they stand. The unit must be `amx.is_usable`.
    """
    done = count = 0
    amx.configure(SHAPES)
    while done < len(chosen) and count + TILE * WORD * len(section.facts) <= len(rivals.rows):
        tile = chosen[done : done + TILE]
        done += len(tile)
        _multiply(rows, tile, chosen[done : done + TILE], section, work)
        _guess(tile, section, best, work)
        count = _list_rivals(tile, section, best, rivals, count, work)
        if len(bounds.ticks):
            _write_ticks(tile, section, bounds, work)
    amx.release()
    return done, count
