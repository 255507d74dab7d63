"""The view of a uniform sample of the rows."""

import functools
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from distfrag._views.report.chosen_rows import ChosenRow, read_rows
from distfrag._views.report.display import LOSSLESS_SIDE, Tone, picture_uri, thinning
from distfrag._views.report.entries import Entry, size_of
from distfrag._views.report.listing import LARGEST_SIDE, Listing
from distfrag._views.report.view import RowsView
from distfrag._views.results import Results

_LEAST_SIDE = 128
_WANTED_PATCHES = 300  # Large patches are thinned until about this many fit, for labels to be seen to recur.
_ENTRY_BYTES = 300


def patches_to_show(n_patches: int, count: int, seed: int) -> list[int]:
    """Return a uniform sample in random order, so that its first few are one too.

    The methods draw their samples straight from the seed. Drawn in the same way, the patches that are
    shown would be the very ones that a model was learned on.
    """
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[zlib.crc32(b"patches to show")]))
    return list(rng.choice(n_patches, min(n_patches, count), replace=False).tolist())


def choose_side(shape: tuple[int, int, int], n_patches: int, n_bands: int, room: float) -> int:
    """Return the most pixels that the explorer keeps along a side of a patch."""
    longest, step = max(shape[:2]), thinning(shape, LARGEST_SIDE)
    bytes_per_pixel = 1.2 + 0.3 * n_bands  # As on photographs.
    needed = min(n_patches, _WANTED_PATCHES) * shape[0] * shape[1] * bytes_per_pixel
    while needed / step**2 > 0.8 * room and longest / (step + 1) >= _LEAST_SIDE:
        step += 1
    return -(-longest // step)


def contrast_of(shown: np.ndarray) -> float:
    return round(float(shown.std(axis=(0, 1)).mean()), 1)


def _pictured(tone: Tone, row: ChosenRow) -> Entry:
    assert row.pixels is not None
    shown = tone(row.pixels)
    return {"id": row.number, **row.facts, "contrast": contrast_of(shown), "original": picture_uri(shown)}


class SampleView(RowsView):
    """The sample, and then the least typical rows that it missed."""

    share = 1.0

    def entry(self, listing: Listing) -> Entry:
        shape, n_rows, sample = listing.shape, listing.results.n_patches, listing.choices.sample
        n_bands = len(listing.tone.bands) if listing.tone else 0
        side = choose_side(shape, min(sample, n_rows), n_bands, listing.room)
        step = thinning(shape, side) if listing.tone else 1
        height, width = (-(-length // step) for length in shape[:2])
        guess = _ENTRY_BYTES + (height * width * (2 + 2 * n_bands) if n_bands else 0)
        keeping = min(0.1 * listing.left, guess * len(listing.least_typical))
        order = patches_to_show(n_rows, sample, listing.choices.seed)
        drawn = list(self._fitting(listing, order, side, keeping, guess))
        shown = {entry["id"] for entry in drawn}
        missed = [patch for patch in listing.least_typical if patch not in shown]
        extra = list(self._fitting(listing, missed, side, 0, guess, extra=True))
        listing.sampled = sorted(drawn + extra, key=lambda entry: ("extra" in entry, entry["id"]))
        return {
            "random": len(drawn),
            "isCutShort": len(drawn) < len(order),
            "seed": listing.choices.seed,
            "height": height,
            "width": width,
            "step": step,
            "isLossy": max(height, width) > LOSSLESS_SIDE,
        }

    def _read(self, tone: Tone, listing: Listing, patches: Sequence[int], side: int) -> list[Entry]:
        return read_rows(listing.results, patches, functools.partial(_pictured, tone), side=side)

    def _completed(self, entries: list[Entry]) -> Iterator[Entry]:
        """Yield the entries with whatever is best added only to those that fit."""
        yield from entries

    def _fitting(
        self, listing: Listing, waiting: list[int], side: int, keeping: float, guess: float, **marks: bool
    ) -> Iterator[Entry]:
        """Yield rows in order until one does not fit. Batches are sized so that little is read in vain."""
        while waiting:
            count = max(1, int((listing.left - keeping) / guess)) + 1
            batch, waiting = waiting[:count], waiting[count:]
            if listing.tone is None:
                entries = listing.points(batch)
            else:
                entries = listing.located(self._read(listing.tone, listing, batch, side))
            for entry in self._completed(entries):
                entry.update(marks)
                if not listing.admit([entry], keeping):
                    return
                yield entry
            guess = 0.8 * size_of(entries) / len(entries)


def sample_view(results: Results) -> SampleView | None:
    """The view of fragments shows the sample too, so this one is left out beside it."""
    return SampleView(results.reads[0]) if results.rows and "fragments" not in results else None
