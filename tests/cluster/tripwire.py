"""Holds a worker at an exact point of its work until the test has struck its node. Dask preloads this.

They speak through files in the folder that DISTFRAG_TEST_WIRES names. The test arms a wire with
WIRE.armed, the first worker to get there renames that to WIRE.tripped-by-HOST, and goes on at WIRE.struck.
"""

import asyncio
import itertools
import os
import socket
import sys
import time
from pathlib import Path

from distfrag._runtime import shards
from distfrag._runtime.blocks import Block
from distfrag._runtime.passes import tasks

FOLDER = Path(os.environ["DISTFRAG_TEST_WIRES"])
SEEDS = FOLDER.parent / "out/kmeans.zarr/_work/checkpoints/descent"  # Saved before the first step.
HOST = socket.gethostname()
# How often a worker must have passed, so that it holds results of its own and is in the middle.
PASSES_BEFORE = {"write": 1, "step": 1, "merge": 20}
_passes = {wire: itertools.count() for wire in PASSES_BEFORE}


def _pass(wire):
    armed = FOLDER / f"{wire}.armed"
    if next(_passes[wire]) < PASSES_BEFORE[wire]:
        return
    if (FOLDER / f"{HOST}.spared").exists():
        # Leave the rest of a pass to the others, however slow. In the merge loop each has its own shard.
        deadline = time.monotonic() + 60
        while wire != "merge" and armed.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        return
    try:
        armed.rename(FOLDER / f"{wire}.tripped-by-{HOST}")
    except FileNotFoundError:
        return
    while not (FOLDER / f"{wire}.struck").exists():
        time.sleep(0.05)


def _watch_chunks(event, arguments):
    if event == "os.rename" and ".zarr" in str(arguments[1]):
        _pass("write")


def _block_past_the_wire(*arguments):
    if SEEDS.exists():
        _pass("step")
    return Block(*arguments)


async def _announce(worker):
    while worker.status.name != "running":
        await asyncio.sleep(0.05)
    (FOLDER / f"{HOST}.joined-{os.getpid()}").write_text(worker.address)


async def dask_setup(worker):
    answer = shards._answer_one

    def answer_past_the_wire(*arguments):
        _pass("merge")
        return answer(*arguments)

    shards._answer_one = answer_past_the_wire
    tasks.Block = _block_past_the_wire
    sys.addaudithook(_watch_chunks)
    # Work starts with the first worker, and could end before the others came.
    (FOLDER / f"{HOST}.ready").touch()
    while len(list(FOLDER.glob("*.ready"))) < 3:
        await asyncio.sleep(0.02)
    worker.loop.add_callback(_announce, worker)
