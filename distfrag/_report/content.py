"""The explorer's data: clusters, sampled patches and source images, each within its share of the bytes."""

import base64
import functools
import json
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from distfrag._report.display import Tone, centre_tone, error_uri, image_shape, picture_uri, thinning
from distfrag._report.extremes import find_extremes
from distfrag._report.results import Results, SourceImage
from distfrag._report.sources import MAX_PIXELS, is_whole, read_backdrop
from distfrag._report.summary import shorten
from distfrag._report.views import View, error_range, forests, read_views

Entry = dict[str, Any]

_LARGEST_SIDE, _LEAST_SIDE, _THUMBNAIL_SIDE = 384, 128, 96
_WANTED_PATCHES = 300  # Large patches are thinned until about this many fit, for labels to be seen to recur.
_TYPICAL, _UNTYPICAL, _OUTLIERS, _MOST_CLUSTERS, _MOST_BACKDROPS = 8, 4, 24, 1024, 48
_CENTRE_SHARE, _MEMBER_SHARE, _BACKDROP_SHARE = 0.1, 0.2, 0.15  # Of the page. Patches get what is left.
_BACKDROP_PIXELS = 2 * MAX_PIXELS  # Decoded in all, which bounds the time.
_ENTRY_BYTES = 300


def to_json(value: Any) -> str:
    """Return JSON that is ASCII and cannot end its script element."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def choose_side(shape: tuple[int, int, int], n_patches: int, n_bands: int, room: int) -> int:
    """Return the most pixels that the explorer keeps along a side of a patch."""
    longest, step = max(shape[:2]), thinning(shape, _LARGEST_SIDE)
    needed = (
        min(n_patches, _WANTED_PATCHES) * shape[0] * shape[1] * (1.2 + 0.3 * n_bands)
    )  # As on photographs.
    while needed / step**2 > 0.8 * room and longest / (step + 1) >= _LEAST_SIDE:
        step += 1
    return -(-longest // step)


def _thumbnail(tone: Tone, view: View) -> Entry:
    drawn = view.original is not None or view.decoded is not None
    picture = {"picture": picture_uri(tone(view.pixels), _THUMBNAIL_SIDE, quality=80)} if drawn else {}
    return {"id": view.patch, **view.facts, **picture}


def _explorable(tone: Tone, largest_error: float, view: View) -> Entry:
    entry = {"id": view.patch, **view.facts, "contrast": round(tone(view.pixels).std(axis=(0, 1)).mean(), 1)}
    if view.original is not None:
        entry["original"] = picture_uri(tone(view.original))
    if view.error is not None:
        entry["error"] = error_uri(view.error / largest_error)
    if view.decoded is not None:
        regions = view.regions.astype(np.min_scalar_type(len(view.leaves)).newbyteorder("<"))
        entry["regions"] = base64.b64encode(zlib.compress(regions.tobytes())).decode()
        entry["areas"] = np.bincount(regions.ravel(), minlength=len(view.leaves) + 1).tolist()
        entry.update(decoded=picture_uri(tone(view.decoded)), leaves=view.leaves)
    return entry


def _described(image: SourceImage) -> Entry:
    return {
        "file": shorten(image.file, 400),
        "page": image.page,
        "height": image.height,
        "width": image.width,
    }


class Content:
    """Gathers what the page shows, and counts its bytes so that they never exceed `room`."""

    def __init__(self, results: Results, tone: Tone, side: int, room: int) -> None:
        self._results, self._tone, self._room, self._left = results, tone, room, room
        self._shape, self._side = image_shape(results.patch_shape), side
        self._known: dict[str, SourceImage] = {}
        self.images: dict[str, Entry] = {}
        self.clusters: list[Entry] = []
        self.outliers: list[Entry] = []
        self.patches: list[Entry] = []

    def _locate(self, entries: Sequence[Entry]) -> None:
        """Replace each entry's source and page by a key of `images`."""
        placed = [entry for entry in entries if "source" in entry]
        places = [(entry.pop("source"), entry.pop("page")) for entry in placed]
        for entry, image in zip(placed, self._results.images(places), strict=True):
            entry["image"] = f"{image.source}/{image.page}"
            self._known[entry["image"]] = image

    def _admit(self, entries: Sequence[Entry], keeping: float) -> bool:
        """Pay for entries and their images' names, unless that leaves less than `keeping` bytes."""
        keys = [entry["image"] for entry in entries if "image" in entry]
        images = {key: _described(self._known[key]) for key in keys if key not in self.images}
        cost = len(to_json([entries, images])) + _ENTRY_BYTES // 3 * len(images)  # Room for a reason.
        if self._left - cost < keeping:
            return False
        self._left -= cost
        self.images.update(images)
        return True

    def _thumbnails(self, patches: Sequence[int]) -> list[Entry]:
        reduce = functools.partial(_thumbnail, self._tone)
        entries = read_views(self._results, patches, reduce, side=_LARGEST_SIDE, coded=False)
        self._locate(entries)
        return entries

    def add_centres(self) -> None:
        """Add the centres, the largest clusters first."""
        store, step = self._results["kmeans"], thinning(self._shape, _LARGEST_SIDE)
        centres, sizes = store["centers"], store["cluster_size"].read()
        order = np.argsort(-sizes, kind="stable")[:_MOST_CLUSTERS]
        tone = self._tone
        if store.settings["loss"] == "kl":  # Its centres are histograms that sum to one.
            tone = centre_tone(centres.read_chunk(0), tone.bands)
        pictures = {}
        for chunk in np.unique(order // centres.chunk_rows).tolist():
            values = centres.read_chunk(chunk).reshape(-1, *self._shape)[:, ::step, ::step]
            for number in order[order // centres.chunk_rows == chunk].tolist():
                pictures[number] = picture_uri(tone(values[number % centres.chunk_rows]), _THUMBNAIL_SIDE)
        keeping = self._left - _CENTRE_SHARE * self._room
        for number in order.tolist():
            entry = {"id": number, "size": sizes[number].item(), "picture": pictures[number]}
            entry.update(typical=[], untypical=[])
            if not self._admit([entry], keeping):
                break
            self.clusters.append(entry)

    def add_members(self) -> None:
        """Add the least typical patches, and as many members of each cluster as there is room for."""
        numbers = np.array([cluster["id"] for cluster in self.clusters], np.int64)
        counts = {"nearest": _TYPICAL, "farthest": _UNTYPICAL, "overall": _OUTLIERS}
        extremes = find_extremes(self._results["kmeans"], numbers, **counts)
        keeping = self._left - _MEMBER_SHARE * self._room
        outliers = self._thumbnails(extremes.overall["patch"].tolist())
        self.outliers = [entry for entry in outliers if self._admit([entry], keeping)]

        # The outliers are as a rule the busiest patches, so their size is a safe guess.
        affordable = int((self._left - keeping) / (len(to_json(outliers)) / len(outliers)))
        thirds = min(_UNTYPICAL, max(1, affordable // max(1, 3 * len(numbers))))
        members = [extremes.of_cluster(number) for number in numbers[: max(0, affordable) // 2].tolist()]
        members = [(near[: 2 * thirds], far[:thirds]) for near, far in members]
        wanted = [patch for near, far in members for patch in near + far]
        entries = dict(zip(wanted, self._thumbnails(wanted), strict=True))
        for cluster, (near, far) in zip(self.clusters, members, strict=False):
            if not self._admit([entries[patch] for patch in near + far], keeping):
                break
            cluster.update(typical=[entries[p] for p in near], untypical=[entries[p] for p in far])

    def _read_patches(self, patches: Sequence[int]) -> list[Entry]:
        largest_error = error_range(self._results) if "fragments" in self._results else 1.0
        reduce = functools.partial(_explorable, self._tone, largest_error)
        entries = read_views(self._results, patches, reduce, side=self._side)
        self._locate(entries)
        if "fragments" in self._results:
            trees = forests(self._results, [entry.pop("leaves") for entry in entries])
            for entry, nodes in zip(entries, trees, strict=True):
                entry["tree"] = [number for node in nodes for number in node]
        return entries

    def _fill(self, waiting: list[int], keeping: float, guess: float, **marks: bool) -> None:
        """Add patches in order until one does not fit. Batches are sized so that little is read in vain."""
        while waiting:
            count = max(1, int((self._left - keeping) / guess)) + 1
            entries, waiting = self._read_patches(waiting[:count]), waiting[count:]
            for entry in entries:
                entry.update(marks)
                if not self._admit([entry], keeping):
                    return
                self.patches.append(entry)
            guess = 0.8 * len(to_json(entries)) / len(entries)

    def add_patches(self, sample: int, seed: int) -> None:
        """Add a uniform sample, and then the least typical patches that it missed."""
        n, step = self._results.n_patches, thinning(self._shape, self._side)
        order = np.random.default_rng(seed).choice(n, min(n, sample), replace=False).tolist()
        guess = _ENTRY_BYTES + self._shape[0] * self._shape[1] / step**2 * (2 + 2 * len(self._tone.bands))
        n_images = self._results["patches"].summary.get("n_images", n) if "patches" in self._results else n
        backdrops = min(_BACKDROP_SHARE * self._room, 250_000 * n_images) if n_images != n else 0
        self._fill(order, backdrops + min(0.05 * self._left, guess * len(self.outliers)), guess)
        shown = {entry["id"] for entry in self.patches}
        missed = [entry["id"] for entry in self.outliers if entry["id"] not in shown]
        self._fill(missed, backdrops, guess, extra=True)
        self.patches.sort(key=lambda entry: ("extra" in entry, entry["id"]))

    def add_backdrops(self) -> None:
        """Add a picture of the source images that hold the most sampled patches."""
        counts = Counter(entry["image"] for entry in self.patches if "image" in entry)
        keys = [key for key, _ in counts.most_common() if not is_whole(self._results, self._known[key])]
        side, decoded = 800 if len(keys) <= 6 else 400, 0
        for key in keys[:_MOST_BACKDROPS]:
            image = self._known[key]
            if decoded >= _BACKDROP_PIXELS or self._left < side * side // 10:
                return
            pixels, reason = read_backdrop(self._results, image, self._tone, 2 * side)
            if pixels is None:
                self.images[key]["reason"] = reason
                continue
            decoded += image.height * image.width
            picture = {"picture": picture_uri(pixels, side, quality=75)}
            if self._admit([picture], 0):
                self.images[key].update(picture)
