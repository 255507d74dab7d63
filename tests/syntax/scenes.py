import numpy as np


def quadrants(n, seed=0, side=4):
    """Return patches whose four quadrants are each one of three textures, and which."""
    textures = np.random.default_rng(99).permuted(np.tile(np.arange(3), (4, side, side, 1)), axis=3)
    kinds = np.random.default_rng(seed).integers(3, size=(n, 4))
    a, b, c, d = (np.moveaxis(textures[q][..., kinds[:, q]], 2, 0) for q in range(4))
    return (100 * np.block([[a, b], [c, d]])).astype(np.uint8), kinds
