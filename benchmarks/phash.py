"""A plain loop of pHash on all cores: `python -m benchmarks.phash FOLDER`."""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import scipy.fft
from PIL import Image


def phash(path: Path) -> int:
    small = np.asarray(Image.open(path).convert("L").resize((32, 32), Image.LANCZOS))
    waves = scipy.fft.dctn(small)[:8, :8]
    return int.from_bytes(np.packbits(waves > np.median(waves)))


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        print(len(set(pool.map(phash, sorted(Path(sys.argv[1]).iterdir()), chunksize=100))))
