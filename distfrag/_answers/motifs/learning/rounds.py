"""Learning motifs in rounds. Workers search the sample and grow candidates; the driver decides."""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np

from distfrag._answers.motifs.kernels.members import SPOT
from distfrag._answers.motifs.learning.candidate import Candidate
from distfrag._answers.motifs.learning.decide import decide
from distfrag._answers.motifs.learning.groups import grow_candidates, motif_group, seed_group
from distfrag._answers.motifs.learning.sample import Sample
from distfrag._answers.motifs.learning.seeds import choose_seeds, spots_at
from distfrag._answers.motifs.learning.survey import Survey, survey
from distfrag._answers.motifs.searching.keys import choose_keys
from distfrag._answers.motifs.searching.searcher import Searcher
from distfrag._answers.motifs.shape import pack_shapes, unpack_shapes
from distfrag._answers.motifs.units import Units
from distfrag._runtime.stores.arrays import Record
from distfrag._runtime.stores.output import Output

_LEAST_SEEDS, _MOST_SEEDS = 64, 1000
_MOST_ROUNDS = 10
_LEAST_PROGRESS = 0.002
_TIE = 0.03  # Rounds whose savings differ by less tie. The later wins, as it has fewer doubles.
_SUSPECT_NOISE, _NOISE_IN_GRAIN = 1 / 4, 1 / 8  # A share of the variance, and one of the noise.
_SLIGHT_BLUR, _CRISP = 0.6, 0.015  # In pixels, and as a share of the contrast.

_log = logging.getLogger("distfrag")


def _saving(motifs: list[Candidate]) -> float:
    return sum(each.saving for each in motifs)


@dataclass(frozen=True)
class _State:
    """All that one round hands to the next.

    `best` are the motifs of the best round so far, and `record` the most that any round has saved.
    `settling` counts the rounds that drew no seeds.
    """

    motifs: list[Candidate]
    best: list[Candidate]
    record: float = 0
    number: int = 0
    settling: int = 0
    n_seeds: int = _LEAST_SEEDS

    @property
    def is_final(self) -> bool:
        return self.number == _MOST_ROUNDS or self.settling > 2 or (not self.motifs and self.number > 1)

    def pack(self) -> Record:
        motifs = self.motifs + self.best
        return {
            **pack_shapes([each.shape for each in motifs]),
            "spots": np.concatenate([np.empty(0, SPOT), *(each.spots for each in motifs)]),
            "n_spots": np.array([len(each.spots) for each in motifs], np.int64),
            "amount": np.array([each.amount for each in motifs]),
            "refits": np.array([each.refits for each in motifs]),
            "record": np.array(self.record),
            "progress": np.array([len(self.motifs), self.number, self.settling, self.n_seeds]),
        }

    @classmethod
    def unpack(cls, record: Record, units: Units) -> "_State":
        spots = np.split(record["spots"].astype(SPOT), np.cumsum(record["n_spots"]))
        parts = zip(
            unpack_shapes(record), spots, record["amount"].tolist(), record["refits"].tolist(), strict=False
        )
        motifs = [Candidate(*each, choose_keys(each[0], units)) for each in parts]
        count, *progress = record["progress"].tolist()
        return cls(motifs[:count], motifs[count:], float(record["record"]), *progress)


def _as_found(motif: Candidate, members: np.ndarray) -> Candidate:
    rows, columns = motif.shape.box
    spots = spots_at(members["piece"], members["top"] - rows.start, members["left"] - columns.start)
    return replace(motif, spots=spots, amount=float(members["detail"].sum()))


def _searched(sample: Sample, state: _State, max_size: int, *, with_pools: bool) -> tuple[_State, Survey]:
    """Search for the last round's motifs, and make them the best if what is found saves enough."""
    motifs = state.motifs
    searcher = Searcher([each.shape for each in motifs], sample.units, [each.keys for each in motifs])
    found = survey(sample, searcher, max_size, with_pools=with_pools)
    # A seed is grown from chosen members, so what it would save is not known yet.
    tried = (each for each in map(_as_found, motifs, found.by_motif(len(motifs))) if each.refits)
    paying = [each for each in tried if each.saving > 0]
    saving = _saving(paying)
    if state.number > 1:
        bits = f"{saving / math.log(2):,.0f}"
        _log.info("round %d: %s motifs save %s bits", state.number, f"{len(paying):,}", bits)
    if saving >= (1 - _TIE) * state.record:
        state = replace(state, best=paying, record=max(saving, state.record))
    return state, found


def _round(sample: Sample, state: _State, max_size: int, rng: np.random.Generator) -> _State:
    is_seeding = not state.settling and state.number < _MOST_ROUNDS - 2
    state, found = _searched(sample, state, max_size, with_pools=is_seeding)
    groups, settled = [], []
    for motif, own in zip(state.motifs, found.by_motif(len(state.motifs)), strict=True):
        if motif.refits > 1 and abs(len(own) - len(motif.spots)) <= len(own) / 20:
            settled.append(_as_found(motif, own))
        elif len(own) > 1:
            groups.append(motif_group(motif, own, max_size, rng))
    seeds = choose_seeds(sample, found.pools, state.n_seeds, max(4, min(max_size, 64) // 4), rng)
    groups += [seed_group(each, max_size) for each in seeds]
    motifs = decide(settled + grow_candidates(sample, groups, max_size), sample)
    new = [each for each in motifs if not each.refits]
    is_stalled = state.number >= 2 and _saving(new) <= _LEAST_PROGRESS * _saving(motifs)
    return replace(
        state,
        motifs=motifs,
        number=state.number + 1,
        settling=state.settling + bool(state.settling or is_stalled),
        n_seeds=min(max(_LEAST_SEEDS, 4 * len(new)), _MOST_SEEDS),
    )


def _rounds(sample: Sample, max_size: int, seed: int, output: Output | None, name: str) -> list[Candidate]:
    saved = None if output is None else output.load_checkpoint(name)
    state = _State([], []) if saved is None else _State.unpack(saved, sample.units)
    while not state.is_final:
        state = _round(sample, state, max_size, np.random.default_rng([seed, 2, state.number]))
        if output is not None:
            output.save_checkpoint(name, **state.pack())
    if state.motifs:
        state = _searched(sample, state, max_size, with_pools=False)[0]
    return sorted(state.best, key=lambda each: -each.saving)


def is_crisp(sample: Sample, max_size: int, seed: int) -> bool:
    """Say whether what passed for ragged print needs no blur, as its twins differ by little but noise."""
    units = sample.units
    if units.shrink > 1 or not 0 < units.blur < _SLIGHT_BLUR:
        return False
    twins = _round(sample, _State([], []), max_size, np.random.default_rng([seed, 3])).motifs
    shares = [(each.shape.scatter - units.noise**2) / each.shape.contrast for each in twins]
    return bool(twins and np.median(np.repeat(shares, [len(each.spots) for each in twins])) < _CRISP)


def learn(sample: Sample, max_size: int, seed: int, output: Output | None) -> tuple[list[Candidate], Units]:
    """Return the motifs, in falling order of what they save. Each round is kept in `output`."""
    units = sample.units
    tries = [(_rounds(sample, max_size, seed, output, "round"), units)]
    # One image cannot tell a fine grain that recurs from noise.
    if units.noise**2 > _SUSPECT_NOISE * units.variance > 0:
        _log.info("much of the variance looks like noise; learning again, in case it is grain")
        grainy = sample.with_noise(_NOISE_IN_GRAIN * units.noise)
        tries.append((_rounds(grainy, max_size, seed, output, "grain-round"), grainy.units))
    return max(tries, key=lambda each: _saving(each[0]))
