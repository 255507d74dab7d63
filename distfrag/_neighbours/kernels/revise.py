"""List the rivals of rows that have bounds: a row *meets* only the centres whose bounds have worn down.

A batch of rows goes through one short loop after another. In one long loop the processor would wait
for each row's chain of results.
"""

from typing import NamedTuple

import numpy as np

from distfrag._neighbours.kernels import scan
from distfrag._neighbours.kernels.bounds import unsigned
from distfrag._neighbours.kernels.distances import FullRows
from distfrag._neighbours.kernels.instructions import add_byte_products, four_fields, four_sums, list_bits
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
from distfrag._neighbours.kernels.scan import Bounds, Known, Prepared, as_ticks, floor_in_ticks
from distfrag._runtime.kernels.buffers import aligned_zeros
from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import (
    Vector,
    at_most,
    convert,
    lane,
    lane_sum,
    load,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    reinterpret,
    splat,
    square_root,
    store,
)

BATCH = 32
MOST_MET = 2000  # By one row, so that a batch's pairs can be numbered in 16 bits.
_FLOOR, _LIMIT = 2, 3  # The fields that follow STEP and SQUARE in `Batch.facts`.


class Revision(NamedTuple):
    """How far the bounds fall, and which rows must be scanned again because of it."""

    wear: np.ndarray  # Each centre's drift in whole ticks, as uint8 padded with zeros
    most_met: int  # A row that would meet more centres is cheaper to scan,
    to_scan: np.ndarray  # so it is marked by a 1 in this (n,) array.


class Batch(NamedTuple):
    """Scratch for each row of a batch."""

    reach: np.ndarray  # At least the distance to its label
    errors: np.ndarray  # Its own and its label's
    facts: np.ndarray  # (BATCH, 4)


class Pairs(NamedTuple):
    """Scratch for a batch's pairs. They come in *fours* of one row, padded with the row's label."""

    centers: np.ndarray  # uint16
    labels: np.ndarray  # uint16
    turns: np.ndarray  # For each four, its row of the batch
    products: np.ndarray
    row_facts: np.ndarray  # For each four
    center_facts: np.ndarray  # In the order that `four_fields` reads
    ticks: np.ndarray
    masks: np.ndarray  # For each 16 pairs, those that are rivals
    close: np.ndarray  # The numbers of those pairs


class Scratch(NamedTuple):
    batch: Batch
    pairs: Pairs
    room: tuple[Rivals, Contest]
    wear: np.ndarray
    most_met: int


def scratch_for(k: int, most_met: int) -> Scratch:
    count = BATCH * (most_met + 4) + 2 * WORD  # Writes run a little past what is used.
    first, second = aligned_zeros((2, BATCH), np.float32)
    batch = Batch(first, second, aligned_zeros((BATCH, 4), np.float32))
    pairs = Pairs(
        centers=aligned_zeros((count + k,), np.uint16),
        labels=aligned_zeros((count,), np.uint16),
        turns=aligned_zeros((count // 4,), np.uint8),
        products=aligned_zeros((count,), np.int32),
        row_facts=aligned_zeros((count,), np.float32),
        center_facts=aligned_zeros((4 * count,), np.float32),
        ticks=aligned_zeros((count,), np.uint8),
        masks=aligned_zeros((count // WORD * 4,), np.uint16),
        close=aligned_zeros((count,), np.uint16),
    )
    return Scratch(batch, pairs, room_for_rivals(BATCH * most_met), np.zeros(k, np.uint8), most_met)


@inline
def _wear_down(
    drift: np.ndarray, per_unit: float | np.float32, overworn: np.ndarray, wear: np.ndarray
) -> None:
    """Round each centre's drift up to whole ticks. `overworn` keeps the excess, which the next is spared."""
    for j in range(len(drift)):
        owed = drift[j] * per_unit - overworn[j]
        owed = owed if owed < 255 else 255.0
        wear[j] = np.int32(np.ceil(owed))
        overworn[j] = wear[j] - owed
    for j in range(len(drift), len(wear)):
        wear[j] = 0


@inline
def _find_reach(
    rows: Quantised, first: int, labels: np.ndarray, centers: QuantisedCenters, batch: Batch
) -> None:
    width = rows.values.shape[1]
    for turn in range(len(labels)):
        i, j, total = unsigned(first + turn), unsigned(labels[turn]), splat(np.int32(0), 16)
        for s in range(0, width, WORD):
            total = add_byte_products(
                total, load(rows.values, i * width + s, WORD), load(centers.values, j * width + s, WORD)
            )
        offset = lane(reinterpret(load(centers.facts, 4 * j + OFFSET, 1), np.int32), 0)
        row, center = rows.facts[i], centers.facts[j]
        product = np.float32(np.int32(lane_sum(total) + offset))
        batch.reach[turn] = product * (row[STEP] * center[STEP]) + (row[SQUARE] + center[SQUARE])
        batch.errors[turn] = row[ERROR] + center[ERROR]
    roots = square_root(maximum(load(batch.reach, 0, BATCH), splat(np.float32(0), BATCH)))
    store(batch.reach, 0, roots + load(batch.errors, 0, BATCH))


@inline
def _list_pairs(
    first: int, labels: np.ndarray, bounds: Bounds, revision: Revision, batch: Batch, pairs: Pairs
) -> int:
    """Lower the rows' bounds, list the centres that may now be within reach, and count the fours."""
    k, n_fours = len(revision.wear), 0
    for turn in range(len(labels)):
        i, label, count = unsigned(first + turn), unsigned(labels[turn]), 4 * n_fours
        tick = splat((batch.reach[turn] - bounds.floors[i]) * bounds.per_unit, 1)
        tick = minimum(maximum(tick, splat(np.float32(0), 1)), splat(np.float32(255), 1))
        within = np.uint8(np.int32(lane(tick, 0)))
        meets_own = np.int32(bounds.ticks[i, label]) - np.int32(revision.wear[label]) <= np.int32(within)
        for j in range(0, k, WORD):
            worn = load(revision.wear, j, WORD)
            ticks = maximum(load(bounds.ticks, i * k + j, WORD), worn) - worn
            store(bounds.ticks, i * k + j, ticks)
            count = list_bits(pairs.centers, count, at_most(ticks, splat(within, WORD)), j)
        store(pairs.centers, count, splat(np.uint16(label), 4))
        n_met = count - 4 * n_fours
        revision.to_scan[i] = n_met > revision.most_met
        fours = ((n_met + 3) >> 2) * ((n_met > meets_own) & (n_met <= revision.most_met))
        store(pairs.turns, n_fours, splat(np.uint8(turn), 32))
        for at in range(32, fours, 32):
            store(pairs.turns, n_fours + at, splat(np.uint8(turn), 32))
        n_fours += fours  # type: ignore[assignment]
    return n_fours


@inline
def meet_four(
    rows: Quantised,
    i: int,
    centers: QuantisedCenters,
    met: tuple[int, ...],
    four: int,
    products: np.ndarray,
    facts: np.ndarray,
) -> None:
    """Note row i's products with four centres, and their facts in the order that `four_fields` reads."""
    width, values, at = rows.values.shape[1], centers.values, 64 * (four >> 2) + 4 * (four & 3)
    j0, j1, j2, j3 = unsigned(met[0]), unsigned(met[1]), unsigned(met[2]), unsigned(met[3])
    store(facts, at, load(centers.facts, 4 * j0, 4))
    store(facts, at + 16, load(centers.facts, 4 * j1, 4))
    store(facts, at + 32, load(centers.facts, 4 * j2, 4))
    store(facts, at + 48, load(centers.facts, 4 * j3, 4))
    a = b = c = d = splat(np.int32(0), 16)
    s = 0
    while True:
        row = load(rows.values, i * width + s, WORD)
        a = add_byte_products(a, row, load(values, j0 * width + s, WORD))
        b = add_byte_products(b, row, load(values, j1 * width + s, WORD))
        c = add_byte_products(c, row, load(values, j2 * width + s, WORD))
        d = add_byte_products(d, row, load(values, j3 * width + s, WORD))
        s += WORD
        if s >= width:
            break
    store(products, 4 * four, four_sums(a, b, c, d))


@inline
def scores_of_sixteen(
    at: int, row_steps: Vector, row_squares: Vector, products: np.ndarray, facts: np.ndarray
) -> tuple[Vector, Vector]:
    """Return the squared distances between the bytes of the pairs from `at` on, and the centres' errors."""
    steps, squares, errors, offsets = four_fields(
        load(facts, 4 * at, 16),
        load(facts, 4 * at + 16, 16),
        load(facts, 4 * at + 32, 16),
        load(facts, 4 * at + 48, 16),
    )
    whole = convert(load(products, at, 16) + reinterpret(offsets, np.int32), np.float32)
    return multiply_add(whole, steps * row_steps, squares + row_squares), errors


@inline
def _meet(
    rows: Quantised, first: int, centers: QuantisedCenters, bounds: Bounds, n_fours: int, pairs: Pairs
) -> None:
    """Multiply the pairs' bytes, and meanwhile fetch the next batch at an even pace."""
    k, width = bounds.ticks.shape[1], rows.values.shape[1]
    lines = min(6, BATCH * max(k, width) // (WORD * n_fours + 1) + 1)
    row_pace, tick_pace = (
        min(WORD, BATCH * width // (lines * n_fours + 1) + 1),
        min(WORD, BATCH * k // (lines * n_fours + 1) + 1),
    )
    next_row, next_tick = (first + BATCH) * width, (first + BATCH) * k
    for four in range(n_fours):
        for _ in range(lines):
            prefetch(rows.values, next_row)
            prefetch(bounds.ticks, next_tick)
            next_row, next_tick = next_row + row_pace, next_tick + tick_pace
        i, listed = first + unsigned(pairs.turns[four]), pairs.centers[unsigned(4 * four) :]
        met = listed[0], listed[1], listed[2], listed[3]
        meet_four(rows, i, centers, met, four, pairs.products, pairs.center_facts)


@inline
def _judge(n_fours: int, per_unit: np.float32, pairs: Pairs) -> int:
    """Give each pair its new ticks, list those that are rivals, and count them."""
    count = 0
    for group in range((n_fours + 3) >> 2):
        at, mine = 16 * group, load(pairs.row_facts, 16 * group, 16)
        row_steps, row_squares, floors, limits = four_fields(mine, mine, mine, mine)
        scores, errors = scores_of_sixteen(at, row_steps, row_squares, pairs.products, pairs.center_facts)
        store(pairs.ticks, at, as_ticks(scores, errors, floors, per_unit))
        others = at_most(splat(np.uint16(1), 16), load(pairs.centers, at, 16) - load(pairs.labels, at, 16))
        pairs.masks[group] = at_most(scores, (limits + errors) * (limits + errors)) & others
    words = pairs.masks.view(np.uint64)
    for word in range((n_fours + 15) >> 4):
        in_use = ~np.uint64(0) >> np.uint64(max(0, WORD * (word + 1) - 4 * n_fours))
        count = list_bits(pairs.close, count, words[word] & in_use, WORD * word)
    return count


@inline
def _revise_some(
    rows: Quantised,
    start: int,
    centers: QuantisedCenters,
    bounds: Bounds,
    revision: Revision,
    labels: np.ndarray,
    work: Scratch,
) -> tuple[int, int]:
    """List the rivals of rows from `start` on, while there is room. Return the next row, and their number."""
    batch, pairs, rivals, count = work.batch, work.pairs, work.room[0], 0
    for first in range(start, len(labels), BATCH):
        if count + BATCH * revision.most_met >= len(rivals.rows):
            return first, count
        own = labels[first : first + BATCH]
        _find_reach(rows, first, own, centers, batch)
        for turn in range(len(own)):
            i = unsigned(first + turn)
            store(batch.facts, 4 * turn, load(rows.facts, 4 * i, 2))
            batch.facts[turn, _FLOOR] = floor_in_ticks(bounds, i, rows.facts[i, ERROR])
            batch.facts[turn, _LIMIT] = batch.reach[turn] + rows.facts[i, ERROR]
        n_fours = _list_pairs(first, own, bounds, revision, batch, pairs)
        _meet(rows, first, centers, bounds, n_fours, pairs)
        for four in range(n_fours):
            turn = np.int64(pairs.turns[four])  # type: ignore[assignment]
            store(pairs.row_facts, 4 * four, load(batch.facts, 4 * turn, 4))
            store(pairs.labels, 4 * four, splat(np.uint16(own[unsigned(turn)]), 4))
        n_close = _judge(n_fours, bounds.per_unit, pairs)
        for four in range(n_fours):
            ticks = bounds.ticks[unsigned(first + np.int64(pairs.turns[four]))]
            for place in range(4):
                ticks[pairs.centers[unsigned(4 * four + place)]] = pairs.ticks[unsigned(4 * four + place)]
        for at in range(n_close):
            pair = np.int64(pairs.close[at])
            rivals.rows[unsigned(count + at)] = first + np.int64(pairs.turns[unsigned(pair >> 2)])
            rivals.centers[unsigned(count + at)] = pairs.centers[unsigned(pair)]
        count += n_close
    return len(labels), count


@lean_kernel
def revise(
    rows: FullRows,
    known: Known,
    drift: np.ndarray,
    centers: Prepared,
    work: Scratch,
    scanning: scan.Scratch | None,
) -> int:
    """Label the rows, and return how many had to be scanned. Without `scanning`, those are only chosen."""
    quantised, labels, bounds, overworn, chosen, _ = known
    _wear_down(drift, bounds.per_unit, overworn, work.wear)
    revision = Revision(work.wear, work.most_met, chosen)
    jury = Jury(rows, centers.exact, centers.rough, work.room[0], work.room[1])
    done = n_chosen = unsigned(0)  # For a literal, numba would compile the rest twice.
    while done < len(labels):
        done, count = _revise_some(quantised, done, centers.quantised, bounds, revision, labels, work)
        decide(jury, count, labels)
    for i in range(len(labels)):
        chosen[unsigned(n_chosen)], n_chosen = i, n_chosen + chosen[i]
    if scanning is not None:
        scan.scan(rows, known, n_chosen, centers, scanning)
    return n_chosen
