"""Exact nearest rows on a card.

Products in half precision give lower bounds on the distances. A pair that its bound does not rule out is
measured by `exact_squared`, so the answers have the processor's bits.
"""

from typing import NamedTuple

import torch
from torch.nn.functional import pad

from distfrag._neighbours.card.kernels import PADDING, all_scores, best_two, measure, round_rows
from distfrag._neighbours.card.rows import CardRows

_TABLE_VALUES, _MOST_PAIRS = 1 << 27, 1 << 22  # That are held at once.
_FRAME_ROWS = 255
_USUAL_VALUE = 64  # A row's greatest, in the frame: far from both ends of float16.
_RELATIVE, _UNDERFLOW, _FACTORING = 1e-9, 1e-150, 2.0**-50  # What float64's rounding may do to a distance.


def distance_above(squared: torch.Tensor) -> torch.Tensor:
    """Return a distance that is surely not below that of which `squared` is the rounded square."""
    return squared.sqrt() * (1 + _RELATIVE) + _UNDERFLOW


def _frame(rows: CardRows) -> torch.Tensor:
    few = rows.exact(rows.numbers()[:: 1 + len(rows.values) // _FRAME_ROWS])
    origin = few.median(dim=0).values
    reaches = (few - origin).abs().amax(dim=1)
    scale = (_USUAL_VALUE / reaches.where(reaches > 0, torch.nan).nanmedian()).nan_to_num(1)
    return torch.cat([origin, scale.clamp(1e-150, 1e150)[None]])


class _Asking(NamedTuple):
    """Rounded rows, with what turns their scores into lower bounds.

    Clipping lengthens no distance. Rounding moves a target by at most `ratio` times (1 + its length),
    and that length is at most the row's plus their distance.
    """

    values: torch.Tensor
    squares: torch.Tensor  # Less what the sums of products may lose.
    shrinking: torch.Tensor
    slacks: torch.Tensor

    def lower(self, scores: torch.Tensor) -> torch.Tensor:
        squared = self.squares.add(scores[: len(self.squares)], alpha=2)
        return squared.clamp(min=0).sqrt() * self.shrinking - self.slacks

    def most_score(self, distances: torch.Tensor) -> torch.Tensor:
        """The inverse of `lower`, rounded up. Nothing in the padding of either side is within it."""
        scores = ((((distances + self.slacks) / self.shrinking).square() - self.squares) / 2).float()
        scores = scores.nextafter(torch.full_like(scores, torch.inf)).clamp(max=torch.finfo(scores.dtype).max)
        return pad(scores, (0, len(self.values) - len(scores)), value=-torch.inf)


class Targets:
    """Rows among which others seek their nearest. Only one of the two sides may have factors."""

    def __init__(self, rows: CardRows) -> None:
        self.rows, self._frame = rows, _frame(rows)
        self._kept = 1 - (rows.values.shape[1] + 16) * 2.0**-23  # Matrix units may truncate as they add.
        self._rounded, squares, errors = round_rows(*rows, rows.numbers(), self._frame)
        halves = (squares * (self._kept / 2)).float()
        self._halves = pad(halves, (0, len(self._rounded) - len(halves)), value=torch.inf)
        self._ratio = (errors.sqrt() / (squares.sqrt() + 1)).max() + _RELATIVE

    def _asking(self, rows: CardRows, chosen: torch.Tensor) -> _Asking:
        values, squares, errors = round_rows(*rows, chosen, self._frame)
        scale, has_factors = self._frame[-1], rows.factors is not None or self.rows.factors is not None
        slacks = ((squares.sqrt() + 1) * self._ratio + errors.sqrt()) / scale
        least = _FACTORING if has_factors else _UNDERFLOW
        return _Asking(values, squares * self._kept, (1 - self._ratio) / scale, slacks + least)

    def squared(self, rows: CardRows, chosen: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return the squared distance from each chosen row to the target beside it."""
        if self.rows.factors is None:
            return measure(*rows, self.rows.values, chosen, targets)
        return measure(*self.rows, rows.values, targets, chosen)

    def lower_bounds(self, rows: CardRows, own: torch.Tensor, among: torch.Tensor) -> torch.Tensor:
        """Bound each row's distance to those `among` the targets, but its own. They are whole paddings."""
        asking = self._asking(rows, rows.numbers())
        places, bests, seconds = best_two(asking.values, self._rounded[among], self._halves[among])
        n = len(own)
        return asking.lower(seconds[:n].where(among[places[:n]] == own, bests[:n]))

    def labels(self, rows: CardRows, chosen: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return the chosen rows' nearest, the squared distances, and bounds on those to all others."""
        asking = self._asking(rows, chosen)
        labels, _, seconds = best_two(asking.values, self._rounded, self._halves)
        labels, lower = labels[: len(chosen)].clamp(max=len(self.rows.values) - 1), asking.lower(seconds)
        squared = self.squared(rows, chosen, labels)
        if len(doubtful := (distance_above(squared) >= lower).nonzero()[:, 0]):
            found = self.nearest(rows, chosen[doubtful], 1, squared[doubtful])
            labels[doubtful], squared[doubtful], lower[doubtful] = found[0][:, 0], found[1][:, 0], 0
        return labels, squared, lower

    def nearest(
        self, rows: CardRows, chosen: torch.Tensor, m: int, limits: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the arrays of `Neighbours` for the chosen rows. There must be `m` targets.

        `limits` are squared distances within which the rows have so many, if these are known.
        """
        limits = self._limits(rows, chosen, m) if limits is None else limits
        parts = zip(self._split(chosen), self._split(limits), strict=True)
        indices, squared = zip(*(self._within(rows, *part, m) for part in parts), strict=True)
        return torch.cat(indices), torch.cat(squared)

    def _split(self, of_rows: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(of_rows.split(PADDING * max(1, _TABLE_VALUES // len(self._rounded) // PADDING)))

    def _limits(self, rows: CardRows, chosen: torch.Tensor, m: int) -> torch.Tensor:
        guesses = [
            all_scores(self._asking(rows, some).values, self._rounded, self._halves)[: len(some)]
            .topk(m, largest=False, sorted=False)
            .indices
            for some in self._split(chosen)
        ]
        return (
            self.squared(rows, chosen.repeat_interleave(m), torch.cat(guesses).flatten())
            .view(-1, m)
            .amax(dim=1)
        )

    def _within(
        self, rows: CardRows, chosen: torch.Tensor, limits: torch.Tensor, m: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        asking, n, k = self._asking(rows, chosen), len(chosen), len(self._rounded)
        most = asking.most_score(distance_above(limits))
        pairs = all_scores(asking.values, self._rounded, self._halves, most).flatten().nonzero()
        # Each row keeps m entries. At first they are NaN, which sorts last.
        places = torch.arange(n, device=chosen.device)
        held, squared = (places * k).repeat_interleave(m), limits.new_full((n * m,), torch.nan)
        for some in pairs[:, 0].split(_MOST_PAIRS):
            held = torch.cat([held, some])
            squared = torch.cat([squared, self.squared(rows, chosen[some // k], some % k)])
            order = squared.argsort(stable=True)  # So a tie goes to the smallest number.
            owners, by_owner = (held[order] // k).sort(stable=True)
            firsts = torch.searchsorted(owners, places)[:, None] + torch.arange(m, device=chosen.device)
            order = order[by_owner[firsts.flatten()]]
            held, squared = held[order], squared[order]
        return (held % k).view(n, m), squared.view(n, m)
