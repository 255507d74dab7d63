"""Motifs and rules as pictures with transparent surroundings."""

import numpy as np

from distfrag._answers.motifs.model import Model


def symbol_pixels(model: Model, symbol: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the values (y, x, channel) of a motif or a rule, and its support."""
    leaves = model.grammar.spell([symbol])
    corners = leaves.corners - leaves.corners.min(axis=0)
    size = (corners + model.grammar.sizes[leaves.motifs]).max(axis=0)
    values, support = np.zeros((*size, model.n_channels), model.dtype), np.zeros(size, bool)
    for number, (top, left) in zip(leaves.motifs.tolist(), corners.tolist(), strict=True):
        motif = model.motifs[number]
        box = slice(top, top + len(motif.support)), slice(left, left + motif.support.shape[1])
        values[box][motif.support] = np.atleast_3d(motif.content)[motif.support]
        support[box] |= motif.support
    return values, support


def symbol_picture(model: Model, symbol: int) -> np.ndarray:
    """Return a motif or a rule as 8-bit RGBA. Other types are stretched over the range of the sample.

    Three or more channels show the first three as colours, and fewer show the first as grey.
    """
    values, support = symbol_pixels(model, symbol)
    low, high = (0, 255) if model.dtype == "uint8" else model.value_range
    shown = values[..., [0, 1, 2] if model.n_channels > 2 else [0, 0, 0]].astype(np.float64)
    colours = np.rint((shown - low) * (255 / (high - low))).clip(0, 255)
    return np.dstack([colours * support[..., None], 255 * support]).astype(np.uint8)
