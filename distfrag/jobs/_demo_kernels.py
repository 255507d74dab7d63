"""Compile the kernels of the demo's later methods on a second core, while its first ones compile theirs."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator

import numpy as np

from distfrag._answers.motifs.estimator import MotifFinder
from distfrag._answers.novelty.estimator import NoveltyDetector
from distfrag._answers.segments.estimator import Segmenter
from distfrag._runtime.limits import Limits, current_limits, has_workers, limited_to, thread_count
from distfrag.jobs import _demo_pictures as demo_pictures


@contextlib.contextmanager
def compiling_ahead() -> Iterator[None]:
    """Run this module meanwhile. It only fills the cache of kernels, so it may be ended at any time."""
    if has_workers() or current_limits().memory is not None or thread_count() < 2:
        yield
        return
    silent = subprocess.DEVNULL
    with subprocess.Popen([sys.executable, "-P", "-m", __name__], stdout=silent, stderr=silent) as process:
        try:
            yield
        finally:
            process.kill()


def _use_the_kernels() -> None:
    rng = np.random.default_rng(0)
    _, page = next(iter(demo_pictures.pages(rng)))
    MotifFinder(32).fit([page])
    images = rng.integers(256, size=(2, 96, 96, 3), dtype=np.uint8)
    Segmenter(2, random_state=0).fit_predict(images)
    NoveltyDetector(random_state=0).fit(images).maps(images)


if __name__ == "__main__":
    with limited_to(Limits(threads=1)):
        _use_the_kernels()
