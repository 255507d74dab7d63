"""Random numbers for choosing what to show."""

import zlib

import numpy as np


def stream(seed: int, purpose: str) -> np.random.Generator:
    """Return numbers that are independent of every other use of the seed.

    The methods draw their samples straight from the seed. Drawn in the same way, the patches that are
    shown would be the very ones that a model was learned on.
    """
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[zlib.crc32(purpose.encode())]))


def patches_to_show(n_patches: int, count: int, seed: int) -> list[int]:
    """Return a uniform sample in random order, so that its first few are one too."""
    return list(
        stream(seed, "patches to show").choice(n_patches, min(n_patches, count), replace=False).tolist()
    )
