"""A motif while it is being learned."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distfrag._answers.motifs.searching.keys import Keys
from distfrag._answers.motifs.shape import Shape


@dataclass(frozen=True, eq=False)
class Candidate:
    """A shape, the corners of its canvas in the sample, and how many whole occurrences they add up to."""

    shape: Shape
    spots: np.ndarray
    amount: float
    refits: int
    keys: Keys

    @cached_property
    def saving(self) -> float:
        """Nats. One occurrence pays for the content, each for its place, and the outline a nat a step."""
        support = np.pad(self.shape.support, 1)
        outline = np.diff(support, axis=0).sum() + np.diff(support, axis=1).sum()
        return float((self.amount - 1) * self.shape.rate - len(self.spots) * self.shape.price - outline)
