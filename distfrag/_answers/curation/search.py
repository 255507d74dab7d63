"""Finding near copies out of core, in four passes that hand records on through scratch files.

1. Each row's sketch goes to its own cell and to those that it visits.
2. Each cell finds its suspects: entries whose sketch is near another's.
3. The suspects' rows are fetched, and go to their cells.
4. Each cell measures pairs exactly, and writes links. This is repeated until every row is kept or dropped.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distfrag._answers.curation.groups import BYTES_PER_ROW, LINK, UNDECIDED, Links, verdicts
from distfrag._answers.curation.pairs import Turn, as_entries, entry_dtype, find_suspects
from distfrag._answers.curation.plan import Plan
from distfrag._data.rows.arrays import Rows
from distfrag._neighbours.basis import Sketches
from distfrag._runtime.blocks import Source
from distfrag._runtime.limits import stop_if_abandoned
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.shuffle import PIECE_BYTES, Receipt, Shuffle, even_buckets, pass_once
from distfrag._runtime.stores.arrays import read_sealed, seal
from distfrag._runtime.stores.folder import Folder

_LEAST_RUNS, _MOST_RUNS, _BLOCKS_PER_RUN = 16, 2048, 32


class Found(NamedTuple):
    """The links of each turn, those of exact repeats, and a bound on the rows that they join."""

    turns: list[Links]
    repeats: Links
    n_linked: int


def _first_equals(rows: np.ndarray) -> np.ndarray:
    """Return for each row the place of the first that has the same bytes."""
    keys = rows.view(f"V{rows.shape[1] * rows.itemsize}")[:, 0]
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.asarray(firsts[inverse])


@dataclass(frozen=True)
class CopySearch:
    """Rows from `n_own` on are those of another collection."""

    rows: Rows
    n_own: int
    within: float
    plan: Plan
    folder: Folder
    memory: MemoryPlan

    @property
    def _run_blocks(self) -> int:
        blocks = self.rows.n_blocks
        return max(-(-blocks // _MOST_RUNS), min(_BLOCKS_PER_RUN, blocks // _LEAST_RUNS))

    @property
    def _runs(self) -> Source:
        return Source(self.rows.n_rows, self._run_blocks * self.rows.block_rows)

    def _by_cell(self, name: str, dtype: np.dtype, counts: np.ndarray) -> Shuffle:
        return Shuffle(self.folder, name, dtype, "cell", even_buckets(counts * dtype.itemsize))

    def _links(self, name: str) -> Shuffle:
        return Shuffle.to_one(self.folder, name, LINK, "row")

    def _reader(self, files: list[str]) -> Links:
        return functools.partial(self._links("").read_bucket, files, 0)

    def _entries_of(self, index: int, links: list[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the entries of a block. A row that repeats an earlier one of it gets a link instead."""
        stop_if_abandoned()
        plan, block, start = self.plan, self.rows.read(index), index * self.rows.block_rows
        own = np.clip(self.n_own - start, 0, len(block))
        firsts = np.r_[_first_equals(block[:own]), own + _first_equals(block[own:])]
        is_first = firsts == np.arange(len(block))
        repeats = np.flatnonzero(~is_first[:own])
        links.append(np.rec.fromarrays([start + firsts[repeats], start + repeats, 0 * repeats], LINK))
        places = np.flatnonzero(is_first)
        for first in range(0, len(places), plan.cells.batch_rows):
            some = places[first : first + plan.cells.batch_rows]
            sketches = plan.sketch(block[some])
            entries = as_entries(sketches, plan.width, plan.within)
            entries["row"] = start + some
            points = Sketches(sketches.values[:, : plan.cells.centers.shape[1]], sketches.errors)
            visits = plan.cells.visits(points, plan.reach)
            entries = entries.take(visits.places)
            entries["cell"], entries["is_home"] = visits.cells, visits.is_home
            yield entries

    def _send_sketches(self, sketches: Shuffle, run: int) -> Receipt:
        links: list[np.ndarray] = []
        blocks = range(self.rows.n_blocks)[run * self._run_blocks : (run + 1) * self._run_blocks]
        files = sketches.write(run, (each for index in blocks for each in self._entries_of(index, links)))
        return Receipt(files, self._links("repeats").write(run, links), {str(run): sum(map(len, links))})

    def _find_suspects(self, sketches: Shuffle, files: list[str], suspects: Shuffle, bucket: int) -> Receipt:
        pieces = sketches.pieces(files, bucket)
        counts = list(map(sketches.count, pieces))
        read = functools.lru_cache(maxsize=1)(lambda number: sketches.read(pieces[number]))
        is_suspect, by_cell = find_suspects(counts, read), np.zeros(len(self.plan.cells), np.int64)

        def marked() -> Iterator[np.ndarray]:
            for number, stop in enumerate(np.cumsum(counts)):
                entries = read(number).compress(is_suspect[stop - counts[number] : stop])
                np.add.at(by_cell, entries["cell"], 1)
                yield entries

        written = suspects.write(bucket, marked())
        return Receipt(written, counts={str(cell): int(by_cell[cell]) for cell in np.flatnonzero(by_cell)})

    def _with_rows(self, entries: np.ndarray, dtype: np.dtype) -> Iterator[np.ndarray]:
        entries = entries.take(np.argsort(entries["row"], kind="stable"))
        blocks, starts = np.unique(entries["row"] // self.rows.block_rows, return_index=True)
        for index, wanted in zip(blocks.tolist(), np.split(entries, starts[1:]), strict=True):
            stop_if_abandoned()
            block = self.rows.read(index)
            for first in range(0, len(wanted), self.rows.block_rows):
                some = wanted[first : first + self.rows.block_rows]
                full = np.empty(len(some), dtype)
                full[list(some.dtype.names or ())] = some
                full["values"] = block[some["row"] % self.rows.block_rows]
                yield full

    def _send_rows(self, suspects: Shuffle, files: list[str], fetched: Shuffle, run: int) -> Receipt:
        pieces = suspects.read_bucket(files, run)
        return Receipt(
            fetched.write(run, (e for piece in pieces for e in self._with_rows(piece, fetched.dtype)))
        )

    def _link(self, fetched: Shuffle, files: list[str], number: int, bucket: int) -> Receipt:
        pieces = fetched.pieces(files, bucket)
        undecided = np.frombuffer(read_sealed(self.folder, f"undecided.{number}"), int) if number else None
        turn = Turn(number, undecided, self.n_own, self.within, self.plan.cosine)
        links = turn.links(list(map(fetched.count, pieces)), lambda piece: fetched.read(pieces[piece]))
        return Receipt(self._links(f"links.{number}").write(bucket, links))

    def _list_undecided(self, turns: list[Links], _: int) -> Receipt:
        rows = np.flatnonzero(verdicts(self.rows.n_rows, self.n_own, turns) == UNDECIDED)
        self.folder.write(file := f"undecided.{len(turns)}", seal(rows.tobytes()))
        return Receipt([file] if len(rows) else [])

    def _pass(self, title: str, source: Source, work: Callable[..., Receipt], *arguments: object) -> Receipt:
        return pass_once(self.folder, title, source, functools.partial(work, *arguments), self.memory)

    def find_links(self) -> Found:
        runs, dtype = self._runs, entry_dtype(self.plan.width)
        sketches = self._by_cell("sketches", dtype, self.plan.entries)
        sent = self._pass("sketching", runs, self._send_sketches, sketches)

        suspects = Shuffle(self.folder, "suspects", dtype, "row", np.arange(runs.n_blocks), runs.block_rows)
        work = self._find_suspects, sketches, sent.files, suspects
        found = self._pass("comparing sketches", self._shares(sketches), *work)
        self.folder.remove(sketches.name)

        counts = np.array([found.counts.get(str(cell), 0) for cell in range(len(self.plan.cells))])
        full = entry_dtype(self.plan.width, (self.rows.dtype, self.rows.n_values))
        fetched = self._by_cell("rows", full, counts)
        files = self._pass("fetching", runs, self._send_rows, suspects, found.files, fetched).files

        turns: list[Links] = []
        for turn in itertools.count():
            links = self._pass(
                f"measuring, turn {turn + 1}", self._shares(fetched), self._link, fetched, files, turn
            )
            turns.append(self._reader(links.files))
            if not self._pass(f"deciding, turn {turn + 1}", Source(1, 1), self._list_undecided, turns).files:
                break
        n_linked = int(counts.sum()) + 2 * sum(sent.counts.values())
        return Found(turns, self._reader(sent.side_files), min(self.rows.n_rows, n_linked))

    def _shares(self, shuffle: Shuffle) -> Source:
        """Return a block for each bucket, which stands for its share of the rows when progress is shown."""
        share = -(-self.rows.n_rows // shuffle.n_buckets)
        return Source(max(self.rows.n_rows, share * (shuffle.n_buckets - 1) + 1), share)


def task_bytes(rows: Rows) -> int:
    """Return what a task holds: two pieces with their copies, a few blocks, and the verdicts."""
    return 6 * PIECE_BYTES + 4 * rows.block_bytes + BYTES_PER_ROW * rows.n_rows
