"""The passes that fill a patch store. A task writes consecutive blocks, so it decodes an image once."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distfrag._engine.blocks import Block, Source
from distfrag._engine.memory import MemoryPlan
from distfrag._engine.passes import gather_pass, run_pass
from distfrag._engine.runtime import active_client
from distfrag._images.cut import Cutter, Patches, join
from distfrag._images.layout import Layout
from distfrag._storage.arrays import StoredArray, rows_per_block

_TASKS_PER_THREAD = 4
_LONG_RUN = 64  # Blocks.


def block_rows(layout: Layout) -> int:
    return rows_per_block(layout.patch_shape, layout.dtype)


def _runs_of_blocks(n_rows: int, rows: int, plan: MemoryPlan) -> Source:
    """Group blocks into tasks. No chunk depends on the grouping, so it may suit the workers."""
    client, n_blocks = active_client(), -(-n_rows // rows)
    threads = plan.threads if client is None else max(1, sum(client.nthreads().values()))
    length = min(max(_LONG_RUN, math.isqrt(n_blocks) // 4), -(-n_blocks // (_TASKS_PER_THREAD * threads)))
    return Source(n_rows, rows * length)


def count_kept(layout: Layout, plan: MemoryPlan) -> np.ndarray:
    """Return, for each block of chosen windows, how many have no hole."""
    source = _runs_of_blocks(layout.n_chosen, block_rows(layout), plan)
    work = functools.partial(_count_run, layout)
    return np.concatenate(gather_pass(source, work, title="finding nodata", plan=plan, blocks_per_task=1))


def _count_run(layout: Layout, run: Block) -> np.ndarray:
    rows = block_rows(layout)
    with Cutter(layout) as cutter:
        starts = range(run.start, run.stop, rows)
        return np.array([len(cutter.cut(start, min(start + rows, run.stop)).source) for start in starts])


@dataclass(frozen=True)
class _Writer:
    layout: Layout
    arrays: dict[str, StoredArray]
    kept_before: np.ndarray | None  # Rows of the store before each block of windows, if some are dropped.
    resumed: bool

    def __call__(self, run: Block) -> None:
        rows = self.arrays["patches"].chunk_rows
        with Cutter(self.layout) as cutter:
            cut = functools.lru_cache(1)(cutter.cut) if self.kept_before is not None else cutter.cut
            for start in range(run.start, run.stop, rows):
                index, stop = start // rows, min(start + rows, run.stop)
                if self.resumed and all(array.has_chunk(index) for array in self.arrays.values()):
                    continue
                block = cut(start, stop) if self.kept_before is None else self._cut_kept(cut, start, stop)
                for name, values in block._asdict().items():
                    self.arrays[name].write_chunk(index, values)

    def _cut_kept(self, cut: Callable[[int, int], Patches], start: int, stop: int) -> Patches:
        assert self.kept_before is not None
        rows, parts = block_rows(self.layout), []
        while start < stop:
            index = int(np.searchsorted(self.kept_before, start, side="right")) - 1
            before, after = self.kept_before[index : index + 2].tolist()
            kept = cut(index * rows, min((index + 1) * rows, self.layout.n_chosen))
            parts.append(kept.pick(np.arange(start, min(stop, after)) - before))
            start = after
        return join(parts)


def write_patches(
    layout: Layout,
    arrays: dict[str, StoredArray],
    kept: np.ndarray | None,
    plan: MemoryPlan,
    *,
    resumed: bool,
) -> None:
    patches = arrays["patches"]
    writer = _Writer(
        layout, arrays, None if kept is None else np.concatenate([[0], np.cumsum(kept)]), resumed
    )
    source = _runs_of_blocks(patches.shape[0], patches.chunk_rows, plan)
    run_pass(source, writer, title="cutting patches", plan=plan, blocks_per_task=1)
