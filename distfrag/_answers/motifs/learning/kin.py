"""Which ragged figures are forms of one motif: a bold "e", a light one, and one that has lost its bar.

Shape alone cannot say, as that last is nearer to a "c", and "n" is as near to "u". But the forms of one
letter stand among the same neighbours, and different letters do not.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.special import gammaln

from distfrag._answers.motifs.learning.candidate import Candidate
from distfrag._answers.motifs.learning.needless import are_needed
from distfrag._answers.motifs.learning.sample import Sample
from distfrag._answers.motifs.learning.seeds import spots_at
from distfrag._answers.motifs.shape import Form, Shape, overlap_at, sizes_of, slopes

_COMPARED, _PORTRAIT = 6, 32  # Each figure meets so many others, the nearest on a square of this side.
_MEASURED, _READ = 64, 100_000  # Members: of a figure for its spread, and of all for their neighbours.
_SAME, _ALIKE = 0.7, 3.5  # Squared distances between two figures, in spreads of their own members.
_PRIOR = 20  # Neighbours. A figure with fewer is expected to have everyone's.
_EVIDENCE, _VETO = 3, 8  # Nats: for each unit of distance, and against two that look the same.
_COMMON = 1 / 60  # Of all members.


def _nearest_pairs(shapes: list[Shape]) -> Iterator[tuple[int, int]]:
    """Yield the figures of about one size that look most alike when their centres meet."""
    grid = np.indices((_PORTRAIT, _PORTRAIT)) - _PORTRAIT // 2
    portraits = np.array(
        [
            ndimage.map_coordinates(each.ink, grid + each.centre[:, None, None], order=1).ravel()
            for each in shapes
        ]
    )
    portraits /= np.linalg.norm(portraits, axis=1, keepdims=True) + 1
    sizes = sizes_of(shapes)
    for one, portrait in enumerate(portraits):
        others = np.flatnonzero((abs(sizes[:one] - sizes[one]) <= 2 + sizes[one] // 8).all(axis=1))
        likeness = np.einsum("ap,p->a", portraits[others], portrait)
        for other in others[np.argsort(-likeness, kind="stable")[: min(_COMPARED, (likeness > 0.75).sum())]]:
            yield int(other), one


def _distance(one: Candidate, other: Candidate, sample: Sample) -> float:
    """Return the squared distance between the means of their members, over the members' own spread.

    What a shift, darker ink or a wider stroke would explain is left out of both.
    """
    mask, (top, left) = one.shape.support.copy(), np.rint(one.shape.centre - other.shape.centre).astype(int)
    there, here = overlap_at(top, left, other.shape.support.shape, mask.shape)
    mask[there] |= other.shape.support[here]
    reliefs = []
    for each, down, across in ((one, 0, 0), (other, top, left)):
        spots = each.spots[:: 1 + len(each.spots) // _MEASURED]
        windows = sample.windows(
            spots_at(spots["piece"], spots["y"] - down, spots["x"] - across), *mask.shape
        )
        reliefs.append(np.nan_to_num(windows - each.shape.ground))
    middle = reliefs[0].mean(axis=0) + reliefs[1].mean(axis=0)
    down, across = slopes(middle)
    changes = np.array([middle, down, across, *slopes(down), slopes(across)[1]])
    basis = np.linalg.qr(changes[..., mask].reshape(len(changes), -1).T)[0]
    rows = [each[..., mask].reshape(len(each), -1) for each in reliefs]
    rows = [each / (np.linalg.norm(each, axis=1, keepdims=True) + 1) for each in rows]
    first, second = (each - each @ basis @ basis.T for each in rows)
    spread = (first.var(axis=0).sum() + second.var(axis=0).sum()) / 2
    return float(np.square(first.mean(axis=0) - second.mean(axis=0)).sum() / (spread + 1e-4))


class _Company(NamedTuple):
    """For some members: whose each is, and whose lie to its left and right (2, member), or -1 for a gap."""

    figures: np.ndarray
    neighbours: np.ndarray

    @classmethod
    def of(cls, figures: list[Candidate]) -> "_Company":
        owners = np.repeat(np.arange(len(figures)), [len(each.spots) for each in figures])
        spots = np.concatenate([each.spots for each in figures])
        kept = np.lexsort((spots["y"], spots["piece"]))[:_READ]
        owners, spots = owners[kept], spots[kept]
        sizes = sizes_of([each.shape for each in figures])[owners]
        centres = np.array([each.shape.centre for each in figures])[owners]
        points = np.column_stack(
            [1e6 * spots["piece"], spots["y"] + centres[:, 0], spots["x"] + centres[:, 1]]
        )
        side, tree, neighbours = np.median(sizes[:, 1]), KDTree(points), []
        for way in (-1, 1):
            beside = points + np.outer(way * (sizes[:, 1] / 2 + side / 3), [0, 0, 1])
            near = tree.query(beside, 2, distance_upper_bound=0.6 * side)[1]
            neighbours.append(np.where(near[:, 0] == np.arange(len(near)), near[:, 1], near[:, 0]))
        return cls(owners, np.append(owners, -1)[neighbours])

    def evidence(self, leads: np.ndarray, one: int, other: int) -> tuple[float, float]:
        """Return the nats by which the neighbours of one motif foretell the other's.

        That is against knowing nothing of the other, and against its having the neighbours that all have.
        """
        motifs, n_kinds = leads[self.figures], len(leads) + 1
        kinds = np.append(leads, len(leads))[self.neighbours] + [[0], [n_kinds]]
        usual, *counts = (
            np.bincount(kinds[:, chosen].ravel(), minlength=2 * n_kinds).reshape(2, -1)
            for chosen in (slice(None), motifs == one, motifs == other)
        )
        usual = (usual + 0.5) / (usual + 0.5).sum(axis=1, keepdims=True)

        def nats(seen: np.ndarray) -> float:
            """The log of their chance, if their shares are drawn from a Dirichlet law round the usual."""
            total = gammaln(_PRIOR) - gammaln(_PRIOR + seen.sum(axis=1))
            return float(total.sum() + (gammaln(_PRIOR * usual + seen) - gammaln(_PRIOR * usual)).sum())

        few, many = sorted(counts, key=np.sum)
        foretold = nats(few + many) - nats(many)
        return foretold - nats(few), foretold - float((few * np.log(usual)).sum())


def _leads(motifs: list[Candidate], sample: Sample) -> np.ndarray:
    """Return for each candidate the first of those that are forms of one motif."""
    numbers = np.flatnonzero([each.shape.is_figure and sample.units.is_coarse for each in motifs])
    figures, firsts = [motifs[each] for each in numbers], np.arange(len(motifs))
    if not figures:
        return firsts
    pairs = _nearest_pairs([each.shape for each in figures])
    measured = sorted((_distance(figures[a], figures[b], sample), a, b) for a, b in pairs)
    company, leads = _Company.of(figures), np.arange(len(figures))
    # Neighbours tell more once their own forms are joined, so each pair is tried again.
    for distance, *pair in 2 * [each for each in measured if each[0] < _ALIKE]:
        one, other = sorted(leads[pair])
        if one != other:
            together, telling = company.evidence(leads, one, other)
            # Rare letters in italics or small print all have the same neighbours: each other.
            is_common = max(np.mean(leads[company.figures] == each) for each in (one, other)) > _COMMON
            is_proven = is_common and min(together, telling) > _EVIDENCE * distance
            if is_proven or (distance < _SAME and together > -_VETO):
                leads[leads == other] = one
    firsts[numbers] = numbers[leads]
    return firsts


def _middle(shape: Shape) -> np.ndarray:
    """Return the centre of a figure's ink, from the corner of its box."""
    return np.asarray(shape.centre - [each.start for each in shape.box])


def join_forms(candidates: list[Candidate], sample: Sample) -> tuple[list[Shape], np.ndarray, list[Form]]:
    """Return the motifs in falling order of what they save, those nats, and their further forms."""
    leads = _leads(candidates, sample)
    savings = np.bincount(leads, [each.saving for each in candidates])
    needed = are_needed(candidates, leads, sample)
    order = sorted(set(leads[needed].tolist()), key=lambda lead: (-savings[lead], lead))
    shapes, forms = [each.shape for each in candidates], []
    for number, lead in enumerate(leads.tolist()):
        if number != lead and needed[lead]:
            offset = np.rint(sample.units.shrink * (_middle(shapes[number]) - _middle(shapes[lead])))
            forms.append(Form(shapes[number], order.index(lead), *map(int, offset)))
    return [shapes[lead] for lead in order], savings[order], forms
