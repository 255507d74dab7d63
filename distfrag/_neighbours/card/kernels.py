"""The search's Triton kernels: rounding to float16, products of such rows, and the exact distance."""

import torch
import triton
import triton.language as tl

PADDING = 256  # Rounded rows come in a multiple of this number, so that products need no masks.
_VALUES = 64  # And their width in a multiple of this one.
_SMALL_CARD = 200_000  # Bytes of shared memory.
_PAIRS, _ROUNDED_ROWS = 32, 16  # Of a program.


@triton.jit(do_not_specialize=["n"])
def _measure(
    rows: tl.tensor,
    factors: tl.tensor,
    targets: tl.tensor,
    of_rows: tl.tensor,
    of_targets: tl.tensor,
    squared: tl.tensor,
    n: int,
    D: tl.constexpr,
    PAIRS: tl.constexpr,
) -> None:
    pair = tl.program_id(0).to(tl.int64) * PAIRS + tl.arange(0, PAIRS)
    number = tl.load(of_rows + pair, pair < n, 0)
    row, target = rows + number * D, targets + tl.load(of_targets + pair, pair < n, 0) * D
    factor = tl.full((PAIRS,), 1, tl.float64) if factors is None else tl.load(factors + number)
    squares = tl.zeros((PAIRS, 16), tl.float64)
    for first in tl.range(0, D - D % 16, 16, loop_unroll_factor=4):
        lanes = first + tl.arange(0, 16)[None, :]
        values = tl.load(row[:, None] + lanes).to(tl.float64)
        factored = tl.broadcast_to(factor[:, None], (PAIRS, 16))
        gaps = tl.fma(values, factored, -tl.load(target[:, None] + lanes).to(tl.float64))
        squares = tl.fma(gaps, gaps, squares)
    total = tl.sum(tl.sum(tl.sum(tl.sum(tl.reshape(squares, (PAIRS, 2, 2, 2, 2)), 1), 1), 1), 1)
    for place in range(D - D % 16, D):
        gap = tl.load(row + place).to(tl.float64) * factor - tl.load(target + place).to(tl.float64)
        total += gap * gap
    tl.store(squared + pair, total, pair < n)


def measure(
    rows: torch.Tensor,
    factors: torch.Tensor | None,
    targets: torch.Tensor,
    of_rows: torch.Tensor,
    of_targets: torch.Tensor,
) -> torch.Tensor:
    """Return `exact_squared`, bit for bit, for pairs of a row and a target that have these numbers."""
    n, squared = len(of_rows), torch.empty(len(of_rows), dtype=torch.float64, device=rows.device)
    pairs = of_rows.contiguous(), of_targets.contiguous()
    _measure[(triton.cdiv(n, _PAIRS),)](
        rows, factors, targets, *pairs, squared, n, rows.shape[1], _PAIRS, enable_fp_fusion=False
    )
    return squared


@triton.jit(do_not_specialize=["n"])
def _round(
    rows: tl.tensor,
    factors: tl.tensor,
    chosen: tl.tensor,
    frame: tl.tensor,
    rounded: tl.tensor,
    squares: tl.tensor,
    errors: tl.tensor,
    n: int,
    D: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    VALUES: tl.constexpr,
) -> None:
    place = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    number, scale = tl.load(chosen + place, place < n, 0), tl.load(frame + D)
    kept, lost = tl.zeros((ROWS, VALUES), tl.float64), tl.zeros((ROWS, VALUES), tl.float64)
    for first in range(0, WIDTH, VALUES):
        column = first + tl.arange(0, VALUES)[None, :]
        values = tl.load(rows + number[:, None] * D + column, column < D, 0).to(tl.float64)
        if factors is not None:
            values *= tl.load(factors + number)[:, None]
        framed = (values - tl.load(frame + column, column < D, 0)) * scale
        framed = tl.minimum(tl.maximum(framed, -60_000.0), 60_000.0)
        half = framed.to(tl.float32).to(tl.float16)
        tl.store(rounded + place[:, None] * WIDTH + column, half)
        wide = half.to(tl.float64)
        kept += wide * wide
        lost += (framed - wide) * (framed - wide)
    tl.store(squares + place, tl.sum(kept, 1), place < n)
    tl.store(errors + place, tl.sum(lost, 1), place < n)


def round_rows(
    rows: torch.Tensor, factors: torch.Tensor | None, chosen: torch.Tensor, frame: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Move the chosen rows to an origin, scale them, and clip and round them to float16.

    `frame` is the origin followed by the scale. Return those rows, padded, with their squared lengths and
    the squares of how far the rounding moved them.
    """
    n, d = len(chosen), rows.shape[1]
    shape = triton.cdiv(n, PADDING) * PADDING, triton.cdiv(d, _VALUES) * _VALUES
    results = frame.new_empty(shape, dtype=torch.float16), frame.new_empty(n), frame.new_empty(n)
    _round[(shape[0] // _ROUNDED_ROWS,)](
        rows, factors, chosen, frame, *results, n, d, shape[1], _ROUNDED_ROWS, _VALUES
    )
    return results


@triton.jit
def _scores(
    rows: tl.tensor,
    targets: tl.tensor,
    halves: tl.tensor,
    row: tl.tensor,
    target: tl.tensor,
    WIDTH: tl.constexpr,
    VALUES: tl.constexpr,
) -> tl.tensor:
    products = tl.zeros((row.shape[0], target.shape[0]), tl.float32)
    for first in range(0, WIDTH, VALUES):
        column = first + tl.arange(0, VALUES)
        of_rows = tl.load(rows + row[:, None] * WIDTH + column[None, :])
        of_targets = tl.load(targets + target[None, :].to(tl.int64) * WIDTH + column[:, None])
        products = tl.dot(of_rows, of_targets, products)
    return tl.load(halves + target)[None, :] - products


@triton.jit
def _place_and_second(minima: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    place = tl.argmin(minima, 1)
    is_least = tl.arange(0, minima.shape[1])[None, :] == place[:, None]
    return place, tl.min(tl.where(is_least, float("inf"), minima), 1)


@triton.jit(do_not_specialize=["k"])
def _best_two(
    rows: tl.tensor,
    targets: tl.tensor,
    halves: tl.tensor,
    labels: tl.tensor,
    bests: tl.tensor,
    seconds: tl.tensor,
    k: int,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    TARGETS: tl.constexpr,
    VALUES: tl.constexpr,
) -> None:
    """A target has a tile, a quarter of that, and a place in the quarter. Keep the least score of each.

    The best target is where all three are least, and the next differs from it in one of them. Plain minima
    cost half as much as minima with their numbers.
    """
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    best, second = tl.full((ROWS,), float("inf"), tl.float32), tl.full((ROWS,), float("inf"), tl.float32)
    of_quarters = tl.full((ROWS, 4), float("inf"), tl.float32)
    of_places = tl.full((ROWS, TARGETS // 4), float("inf"), tl.float32)
    tile = tl.zeros((ROWS,), tl.int32)
    for first in range(0, k, TARGETS):
        scores = _scores(rows, targets, halves, row, first + tl.arange(0, TARGETS), WIDTH, VALUES)
        quarters = tl.reshape(scores, (ROWS, 4, TARGETS // 4))
        minima = tl.min(quarters, 2)
        of_quarters, of_places = tl.minimum(of_quarters, minima), tl.minimum(of_places, tl.min(quarters, 1))
        least = tl.min(minima, 1)
        second, tile = tl.minimum(second, tl.maximum(best, least)), tl.where(least < best, first, tile)
        best = tl.minimum(best, least)
    quarter, in_other_quarter = _place_and_second(of_quarters)
    place, in_other_place = _place_and_second(of_places)
    tl.store(labels + row, tile + quarter * (TARGETS // 4) + place)
    tl.store(bests + row, best)
    tl.store(seconds + row, tl.minimum(second, tl.minimum(in_other_quarter, in_other_place)))


@triton.jit
def _tabulate(
    rows: tl.tensor,
    targets: tl.tensor,
    halves: tl.tensor,
    limits: tl.tensor,
    table: tl.tensor,
    k: int,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    TARGETS: tl.constexpr,
    VALUES: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    target = tl.program_id(1) * TARGETS + tl.arange(0, TARGETS)
    scores = _scores(rows, targets, halves, row, target, WIDTH, VALUES)
    places = table + row[:, None] * k + target[None, :]
    if limits is None:
        tl.store(places, scores)
    else:
        tl.store(places, scores <= tl.load(limits + row)[:, None])


def _tile(rows: torch.Tensor) -> dict[str, int]:
    """Return the shape of a tile of products, as was quickest on an H100, or one that fits a smaller card."""
    names, width = ("WIDTH", "ROWS", "TARGETS", "VALUES", "num_warps", "num_stages"), rows.shape[1]
    shape = (128, 128, 128, 4, 2) if width == 128 else (128, 256, _VALUES, 8, 3)
    if (
        rows.is_cuda
        and torch.cuda.get_device_properties(rows.device).shared_memory_per_multiprocessor < _SMALL_CARD
    ):
        shape = 128, 128, _VALUES, 8, 2
    return dict(zip(names, (width, *shape), strict=True))


def best_two(
    rows: torch.Tensor, targets: torch.Tensor, halves: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return for each rounded row the target of least score, that score, and the next.

    A score is the target's entry in `halves`, less its product with the row. If the two least tie, the
    target may be any, even one of the padding.
    """
    n, tile = len(rows), _tile(rows)
    results = halves.new_empty(n, dtype=torch.int64), halves.new_empty(n), halves.new_empty(n)
    _best_two[(n // tile["ROWS"],)](rows, targets, halves, *results, len(targets), **tile)
    return results


def all_scores(
    rows: torch.Tensor, targets: torch.Tensor, halves: torch.Tensor, limits: torch.Tensor | None = None
) -> torch.Tensor:
    """Return the table of scores or, with a limit for each row, whether they are within it."""
    table = halves.new_empty((len(rows), len(targets)), dtype=None if limits is None else torch.bool)
    tile = _tile(rows)
    grid = len(rows) // tile["ROWS"], len(targets) // tile["TARGETS"]
    _tabulate[grid](rows, targets, halves, limits, table, len(targets), **tile)
    return table
