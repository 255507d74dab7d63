"""The passes that fill a patch store. A task writes consecutive blocks, so it decodes an image once."""

import functools
import math
import operator
from dataclasses import dataclass

import numpy as np

from distfrag._data.images.windows import Kept
from distfrag._data.ingest.layout import Layout
from distfrag._data.ingest.reading import FileReader, Fills, Patches, join
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import StoreError
from distfrag._runtime.limits import active_client
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.passes import gather_pass, run_pass
from distfrag._runtime.stores.arrays import (
    StoredArray,
    pack_record,
    read_sealed,
    rows_per_block,
    seal,
    unpack_record,
)
from distfrag._runtime.stores.folder import WORK

_TASKS_PER_THREAD = 4
_LONG_RUN = 64  # Blocks.
_PIXELS_PER_PART = 10**7
_PARTS = f"{WORK}/checkpoints/parts"  # Like other checkpoints, they go when the store is replaced.


def block_rows(layout: Layout) -> int:
    return rows_per_block(layout.patch_shape, layout.dtype)


def _thread_total(plan: MemoryPlan) -> int:
    client = active_client()
    return plan.threads if client is None else max(1, sum(client.nthreads().values()))


def blocks_per_task(n_blocks: int, plan: MemoryPlan) -> int:
    """No chunk depends on how blocks are grouped into tasks, so that may suit the workers."""
    n_tasks = _TASKS_PER_THREAD * _thread_total(plan)
    return min(max(_LONG_RUN, math.isqrt(n_blocks) // 4), -(-n_blocks // n_tasks))


def _runs_of_blocks(n_rows: int, rows: int, plan: MemoryPlan) -> Source:
    return Source(n_rows, rows * blocks_per_task(-(-n_rows // rows), plan))


def count_blocks(layout: Layout) -> int:
    return -(-layout.n_chosen // block_rows(layout))


def cut_block(reader: FileReader, index: int) -> Patches:
    """Cut one block of the chosen windows. It has fewer rows if some are dropped."""
    rows = block_rows(reader.layout)
    return reader.cut(index * rows, min((index + 1) * rows, reader.layout.n_chosen))


def count_kept(layout: Layout, plan: MemoryPlan) -> np.ndarray:
    """Return, for each block of chosen windows, how many have no hole."""
    source, work = _runs_of_blocks(count_blocks(layout), 1, plan), functools.partial(_count_run, layout)
    source.unit = "blocks"
    return np.concatenate(gather_pass(source, work, title="finding nodata", plan=plan, blocks_per_task=1))


def _count_run(layout: Layout, run: Block) -> list[int]:
    with FileReader(layout) as reader:
        return [len(cut_block(reader, index).source) for index in range(run.start, run.stop)]


@dataclass(frozen=True)
class _Writer:
    layout: Layout
    arrays: dict[str, StoredArray]
    kept: Kept | None  # If some windows are dropped.
    resumed: bool
    part_rows: int | None  # If blocks are first cut in parts.

    def cut_part(self, part: Block) -> Fills:
        patches = self.arrays["patches"]
        blocks = range(part.start // patches.chunk_rows, (part.stop - 1) // patches.chunk_rows + 1)
        if all(map(self._is_written, blocks)) or self._has_part(part.index):
            return {}
        with FileReader(self.layout) as reader:
            record = reader.cut(part.start, part.stop)._asdict()
        patches.folder.write(self._part_name(part.index), seal(pack_record(record)))
        return reader.fills

    def write_run(self, run: Block) -> Fills:
        rows = self.arrays["patches"].chunk_rows
        with FileReader(self.layout) as reader:
            cut = functools.lru_cache(1)(functools.partial(cut_block, reader))
            for start in range(run.start, run.stop, rows):
                index, stop = start // rows, min(start + rows, run.stop)
                if self._is_written(index):
                    continue
                if self.kept:
                    block = join([cut(each).pick(piece) for each, piece in self.kept.pieces(start, stop)])
                else:
                    block = self._join_parts(start, stop) if self.part_rows else reader.cut(start, stop)
                for name, values in block._asdict().items():
                    self.arrays[name].write_chunk(index, values)
        return reader.fills

    def _is_written(self, index: int) -> bool:
        return self.resumed and all(array.has_chunk(index) for array in self.arrays.values())

    def _part_name(self, index: int) -> str:
        return f"{_PARTS}/{self.part_rows}.{index}"

    def _read_part(self, index: int) -> Patches:
        return Patches(**unpack_record(read_sealed(self.arrays["patches"].folder, self._part_name(index))))

    def _has_part(self, index: int) -> bool:
        try:
            return self.resumed and bool(self._read_part(index))
        except StoreError:
            return False

    def _join_parts(self, start: int, stop: int) -> Patches:
        rows = self.part_rows or 1
        parts = [self._read_part(index) for index in range(start // rows, -(-stop // rows))]
        return join(parts).pick(slice(start % rows, start % rows + stop - start))


def _part_rows(layout: Layout, patches: StoredArray, plan: MemoryPlan) -> int | None:
    """Return a size of part if blocks are too few for the workers and costly to decode, as samples are."""
    n_rows, n_tasks = patches.shape[0], _TASKS_PER_THREAD * _thread_total(plan)
    pixels = sum(run.n_pages * run.header.height * run.header.width for run in layout.runs)
    n_parts = min(n_tasks, n_rows, layout.n_images, pixels // _PIXELS_PER_PART)
    return -(-n_rows // n_parts) if n_parts >= 2 * patches.n_chunks else None


def write_patches(
    layout: Layout, arrays: dict[str, StoredArray], kept: np.ndarray | None, plan: MemoryPlan, resumed: bool
) -> Fills:
    patches, title, fills = arrays["patches"], "cutting patches", {}
    part_rows = _part_rows(layout, patches, plan) if kept is None else None
    writer = _Writer(layout, arrays, None if kept is None else Kept(kept), resumed, part_rows)
    run = functools.partial(run_pass, merge=operator.or_, plan=plan, blocks_per_task=1)
    if part_rows:
        fills = run(Source(patches.shape[0], part_rows), writer.cut_part, title=title)
        title = "writing patches"
    source = _runs_of_blocks(patches.shape[0], patches.chunk_rows, plan)
    return fills | run(source, writer.write_run, title=title, minor=bool(part_rows))
