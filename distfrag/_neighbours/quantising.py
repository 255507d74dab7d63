"""Centres quantised to a byte a value, and rows quantised to match."""

import numpy as np

from distfrag._neighbours.kernels.distances import FullRows
from distfrag._neighbours.kernels.projection import Frame
from distfrag._neighbours.kernels.quantised import (
    MOST_VALUES,
    WORD,
    ZERO_BYTE,
    Quantised,
    QuantisedCenters,
    copy_bytes,
    quantise,
    quantise_centers,
)
from distfrag._neighbours.reading import NO_FACTORS, read_only, round_up
from distfrag._runtime.kernels.buffers import aligned_empty, aligned_zeros
from distfrag._runtime.passes.threads import in_turns


class Quantiser:
    """For rows of one type. Those of uint8 are taken as they are, about an origin of whole numbers."""

    def __init__(self, frame: Frame, dtype: np.dtype, cosine: bool) -> None:
        d = len(frame.origin)
        self.width = round_up(d, WORD)
        self._are_bytes = dtype == np.uint8 and not cosine and 1e-9 < frame.scale < 1e9 and d <= MOST_VALUES
        self._origin_bytes = np.zeros(self.width, np.int16)
        self._origin_bytes[:d] = np.rint(frame.origin.clip(0, 255)) if self._are_bytes else ZERO_BYTE
        if self._are_bytes:
            frame = Frame(self._origin_bytes[:d].astype(np.float64), float(np.float32(frame.scale)))
        self.frame = frame

    def rows(self, rows: FullRows) -> Quantised:
        n, d = rows.values.shape
        out = Quantised(aligned_empty((n, self.width), np.uint8), np.empty((n, 4), np.float32))
        if self._are_bytes:
            out.values[:, d:] = 0
            copy_bytes(rows.values, self._origin_bytes, self.frame.scale, out)
        else:
            quantise(
                rows.values, rows.factors, self.frame, False, out, aligned_zeros((self.width,), np.float32)
            )
        return out

    def centers(self, centers: np.ndarray, n_quads: int, panel: int) -> QuantisedCenters:
        """Quantise float64 centres, in panels of `n_quads` times four values of `panel` centres."""
        padded = round_up(len(centers), WORD)
        out = QuantisedCenters(
            values=aligned_empty((padded, self.width), np.int8),
            facts=aligned_empty((padded, 4), np.float32),
            columns=aligned_empty((4, padded), np.float32),
            panels=aligned_empty((padded // panel, n_quads, panel), np.int32),
            in_use=np.empty(padded // WORD, np.uint64),
        )
        exact = FullRows(read_only(centers), NO_FACTORS, NO_FACTORS)
        in_turns(
            quantise_centers,
            padded // WORD,
            2 * WORD * self.width,
            exact,
            self.frame,
            self._origin_bytes,
            out,
        )
        return out
