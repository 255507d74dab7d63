"""Centres quantised to a byte a value, and rows quantised to match."""

import numpy as np

from distfrag._neighbours.kernels.distances import FullRows
from distfrag._neighbours.kernels.projection import Frame
from distfrag._neighbours.kernels.quantised import (
    MOST_VALUES,
    SQUARE,
    STEP,
    WORD,
    ZERO_BYTE,
    Quantised,
    copy_bytes,
    lay_out,
    quantise,
)
from distfrag._neighbours.kernels.scan import QuantisedCenters
from distfrag._neighbours.reading import NO_FACTORS, read_only, round_up
from distfrag._runtime.kernels.buffers import aligned_empty, aligned_zeros
from distfrag._runtime.passes.threads import in_stretches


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
        k, padded = len(centers), round_up(len(centers), WORD)
        out = Quantised(aligned_empty((padded, self.width), np.uint8), aligned_zeros((padded, 4), np.float32))
        out.values[k:], out.facts[k:, SQUARE] = ZERO_BYTE, 1e37
        panels = aligned_empty((padded // panel, n_quads, panel), np.int32)

        def pack(words: slice) -> None:
            some = slice(words.start * WORD, words.stop * WORD)
            own, line = Quantised(out.values[some], out.facts[some]), aligned_zeros((self.width,), np.float32)
            quantise(read_only(centers[some]), NO_FACTORS, self.frame, True, own, line)
            lay_out(own, self._origin_bytes, panels[some.start // panel :])

        in_stretches(pack, padded // WORD, 2 * centers.size)
        out.facts[:, STEP] *= -2
        in_use = np.packbits(np.arange(padded) < k, bitorder="little").view("<u8")
        return QuantisedCenters(out.values.view(np.int8), out.facts, out.facts.T.copy(), panels, in_use)
