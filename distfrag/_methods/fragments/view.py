"""The view of fragments: the sampled patches with their decodings, their fragments and their syntax trees."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

from distfrag._methods.fragments.coder import Totals
from distfrag._methods.fragments.model import Model
from distfrag._methods.fragments.view_patches import CodedPatch, forests, read_coded
from distfrag._runtime.memory import format_bytes
from distfrag._views.report.display import Tone, error_uri, picture_uri
from distfrag._views.report.entries import Entry, deflated
from distfrag._views.report.listing import Listing
from distfrag._views.report.sample import SampleView, contrast_of
from distfrag._views.report.view import Curve, Figure, curve
from distfrag._views.report.wording import brief
from distfrag._views.results import Results

PRIVATE_COLOUR = (24, 26, 32)

_FORESTS_AT_ONCE = 32


def error_range(results: Results) -> float:
    """Return the error that is drawn brightest: four times the collection's root mean square."""
    return 4 * math.sqrt(results["fragments"].summary["distortion"]) or 1.0


def _entry(tone: Tone, largest_error: float, patch: CodedPatch) -> Entry:
    entry = {"id": patch.number, **patch.facts, "contrast": contrast_of(tone(patch.pixels))}
    if patch.error is not None:
        entry.update(original=picture_uri(tone(patch.pixels)), error=error_uri(patch.error / largest_error))
    return entry | {
        "regions": deflated(patch.regions),
        "areas": patch.areas().tolist(),
        "decoded": picture_uri(tone(patch.decoded)),
        "leaves": patch.leaves,
    }


class FragmentsView(SampleView):
    terms: ClassVar = {
        "Fragment": "a piece of picture that several patches share, at the same place in each.",
        "Private": "a pixel that no fragment covers. It is stored exactly, for its patch alone.",
        "Alpha": "the limit on the mean squared error, over the patches that share a pixel, of giving them "
        "one value for it. A higher alpha gives a shorter code and a rougher picture.",
    }

    def __init__(self, results: Results) -> None:
        super().__init__(results["fragments"])
        self._results = results

    def figures(self) -> list[Figure]:
        found = self.store.summary
        psnr = "exact" if not found["distortion"] else f"{found['psnr']:.1f} dB" if found["psnr"] else "none"
        each = f"{brief(found['labels_per_patch'])} a patch, {found['private_share']:.0%} of pixels private"
        error = f"mean squared error; alpha is {brief(found['alpha'])}"
        length = f"symbols, {brief(found['code_length'] / found['n_patches'])} a patch"
        size = f", in {format_bytes(found['code_bytes'])}"
        return [
            Figure("Fragments", brief(found["n_fragments"]), each),
            Figure("Distortion", brief(found["distortion"]), error),
            Figure("PSNR", psnr, f"for a peak of {brief(found['peak'])}"),
            Figure("Code length", brief(found["code_length"]), length + size),
        ]

    def curves(self) -> list[Curve]:
        store = self._results["fragments"]
        model, totals = Model.read(store), Totals(**store.notes["totals"])
        losses = model.losses(totals) if model.history else []
        return [
            *curve("Sample's code length", "merge", model.lengths),
            *curve("Loss per value under refinement", "round", losses, first=0),
        ]

    def entry(self, listing: Listing) -> Entry:
        return super().entry(listing) | {
            "allFragments": self.store.summary["n_fragments"],
            "hasGrammar": "syntax" in self._results,
            "levels": self._results.n_levels,
            "largestError": error_range(self._results),
            "privateColour": PRIVATE_COLOUR,
        }

    def _read(self, tone: Tone, listing: Listing, patches: Sequence[int], side: int) -> list[Entry]:
        entry = functools.partial(_entry, tone, error_range(self._results))
        return read_coded(self._results, patches, entry, side=side)

    def _completed(self, entries: list[Entry]) -> Iterator[Entry]:
        """Parse a few patches at a time: a forest takes far more memory than its bytes in the page."""
        for first in range(0, len(entries), _FORESTS_AT_ONCE):
            some = entries[first : first + _FORESTS_AT_ONCE]
            trees = forests(self._results, [entry.pop("leaves") for entry in some])
            for entry, nodes in zip(some, trees, strict=True):
                entry["tree"] = [number for node in nodes for number in node]
            yield from some


def fragments_view(results: Results) -> FragmentsView | None:
    return FragmentsView(results) if "fragments" in results else None
