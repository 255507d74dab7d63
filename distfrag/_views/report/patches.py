"""The views of patches and vectors: clusters, outliers, near copies and a sample, within their bytes."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from distfrag._methods.kmeans.extremes import find_extremes
from distfrag._runtime.stores.store import Store
from distfrag._views.report.backdrops import Backdrops
from distfrag._views.report.chosen_rows import View, error_range, forests, read_views
from distfrag._views.report.copies import choose_groups
from distfrag._views.report.display import (
    LOSSLESS_SIDE,
    PRIVATE_COLOUR,
    Bands,
    Tone,
    centre_tone,
    choose_tone,
    error_uri,
    image_shape,
    picture_uri,
    thinning,
)
from distfrag._views.report.entries import (
    LEAST_IMAGE_BYTES,
    Entry,
    deflated,
    image_entries,
    image_names,
    size_of,
)
from distfrag._views.report.found import Found
from distfrag._views.report.streams import patches_to_show
from distfrag._views.report.summary import shorten, tone_note
from distfrag._views.report.vectors import Plane
from distfrag._views.results import Results

_LARGEST_SIDE, _LEAST_SIDE, _THUMBNAIL_SIDE, _LEAST_CLOSE_UP_SIDE = 384, 128, 96, 160
_WANTED_PATCHES = 300  # Large patches are thinned until about this many fit, for labels to be seen to recur.
_TYPICAL, _UNTYPICAL, _OUTLIERS, _MOST_CLUSTERS, _GROUPS, _COPIES = 8, 4, 24, 1024, 60, 6
_CENTRE_SHARE, _MEMBER_SHARE, _COPY_SHARE = 0.1, 0.25, 0.15  # Of the room. The sample gets what is left.
_IMAGE_SHARE = 0.4
_FORESTS_AT_ONCE = 32
_ENTRY_BYTES, _NAMING_BYTES = 300, 90
_OF_THE_SAMPLE = 48  # Images that get a picture only because sampled patches lie in them, at least.


def choose_side(shape: tuple[int, int, int], n_patches: int, n_bands: int, room: float) -> int:
    """Return the most pixels that the explorer keeps along a side of a patch."""
    longest, step = max(shape[:2]), thinning(shape, _LARGEST_SIDE)
    bytes_per_pixel = 1.2 + 0.3 * n_bands  # As on photographs.
    needed = min(n_patches, _WANTED_PATCHES) * shape[0] * shape[1] * bytes_per_pixel
    while needed / step**2 > 0.8 * room and longest / (step + 1) >= _LEAST_SIDE:
        step += 1
    return -(-longest // step)


def _thumbnail(tone: Tone, view: View) -> Entry:
    drawn = view.original is not None or view.decoded is not None
    picture = {"picture": picture_uri(tone(view.pixels), _THUMBNAIL_SIDE, quality=80)} if drawn else {}
    return {"id": view.patch, **view.facts, **picture}


def _point(plane: Plane | None, view: View) -> Entry:
    place = {} if plane is None or view.original is None else {"at": plane(view.original)}
    return {"id": view.patch, **view.facts, **place}


def _explorable(tone: Tone, largest_error: float, view: View) -> Entry:
    entry = {"id": view.patch, **view.facts, "contrast": round(tone(view.pixels).std(axis=(0, 1)).mean(), 1)}
    if view.original is not None:
        entry["original"] = picture_uri(tone(view.original))
    if view.error is not None:
        entry["error"] = error_uri(view.error / largest_error)
    if view.decoded is not None:
        entry["regions"] = deflated(view.regions)
        entry["areas"] = np.bincount(view.regions.ravel(), minlength=len(view.leaves) + 1).tolist()
        entry.update(decoded=picture_uri(tone(view.decoded)), leaves=view.leaves)
    return entry


def are_vectors(results: Results) -> bool:
    """Say whether the rows are not worth drawing. The fragments of flat rows are."""
    return len(results.patch_shape) == 1 and "fragments" not in results


def row_backdrops(
    results: Results, nearby: Sequence[Store], bands: Bands, tone: Tone | None
) -> Backdrops | None:
    """Return the images that the rows came from, if they came from any."""
    store = results.origins
    return Backdrops(store, nearby, bands, tone) if store is not None and "image_height" in store else None


class _Gatherer:
    """Gathers what the page lists, and counts its bytes so that they never exceed `room`."""

    def __init__(self, found: Found, results: Results, bands: Bands, room: float) -> None:
        self._results, self._shape, self._whole_room = results, image_shape(results.patch_shape), room
        self._are_vectors = are_vectors(results)
        self.tone = None if self._are_vectors else choose_tone(results, bands)
        self.plane = Plane.of(results) if self._are_vectors else None
        self.backdrops = row_backdrops(results, found.nearby, bands, self.tone)
        if self.backdrops is None or self._fill_their_images(self.backdrops):
            self._image_room = 0.0
        else:
            self._image_room = min(
                _IMAGE_SHARE * room, 0.5 * self._n_source_pixels() + 2000 * len(self.backdrops)
            )
        self._room = self._left = room - self._image_room
        self._images: set[int] = set()
        self._name_bytes: dict[int, int] = {}
        self.clusters: list[Entry] = []
        self.outliers: list[Entry] = []
        self.patches: list[Entry] = []
        self.copies: Entry | None = None

    def _n_source_pixels(self) -> int:
        store = self._results.origins
        assert store is not None
        columns = [store[f"image_{name}"].read().astype(np.int64) for name in ("pages", "height", "width")]
        return int(np.prod(columns, axis=0).sum())

    def _fill_their_images(self, backdrops: Backdrops) -> bool:
        """Say whether each patch is a whole image, so that it is its own backdrop."""
        has_pixels = "patches" in self._results or "fragments" in self._results
        return has_pixels and self._n_source_pixels() == len(backdrops) * self._shape[0] * self._shape[1]

    def _locate(self, entries: Sequence[Entry]) -> None:
        """Replace each entry's source and page by its image or, for a vector, by its file and id."""
        store, placed = self._results.origins, [entry for entry in entries if "source" in entry]
        if store is None or not placed:
            return
        files, pages = np.array([(entry.pop("source"), entry.pop("page")) for entry in placed], np.int64).T
        if self.backdrops is None:
            for entry, file, row in zip(placed, store["files"].take(files), pages.tolist(), strict=True):
                entry.update(file=shorten(file.rpartition("/")[2], 60), row=row)
                entry.update({"name": shorten(str(entry["name"]), 300)} if "name" in entry else {})
            return
        for entry, image in zip(placed, self.backdrops.sources.numbers(files, pages).tolist(), strict=True):
            entry["image"] = image
        images = [entry["image"] for entry in placed]
        self._name_bytes.update(zip(images, map(size_of, self.backdrops.origins(images)), strict=True))

    def _admit(self, entries: Sequence[Entry], keeping: float) -> bool:
        """Pay for entries and their images' names, unless that leaves less than `keeping` bytes."""
        new = {entry["image"] for entry in entries if "image" in entry} - self._images
        cost = size_of(entries) + sum(self._name_bytes[image] + _NAMING_BYTES for image in new)
        if self._left - cost < keeping:
            return False
        self._left -= cost
        self._images |= new
        return True

    def _thumbnails(self, patches: Sequence[int]) -> list[Entry]:
        if self.tone is None:
            reduce, side = functools.partial(_point, self.plane), self._shape[1]
        else:
            reduce, side = functools.partial(_thumbnail, self.tone), _LARGEST_SIDE
        entries = read_views(self._results, patches, reduce, side=side, coded=False)
        self._locate(entries)
        return entries

    def _centre_looks(self, numbers: np.ndarray) -> dict[int, Entry]:
        store, step, tone = self._results["kmeans"], thinning(self._shape, _LARGEST_SIDE), self.tone
        centres = store["centers"]
        looks: dict[int, Entry] = {}
        if tone is not None and store.settings["loss"] == "kl":  # Its centres are histograms that sum to one.
            tone = centre_tone(centres.read_chunk(0), tone.bands)
        for chunk in np.unique(numbers // centres.chunk_rows).tolist():
            values = centres.read_chunk(chunk).reshape(-1, *self._shape)
            for number in numbers[numbers // centres.chunk_rows == chunk].tolist():
                centre = values[number % centres.chunk_rows]
                if tone is not None:
                    looks[number] = {"picture": picture_uri(tone(centre[::step, ::step]), _THUMBNAIL_SIDE)}
                else:
                    looks[number] = {} if self.plane is None else {"at": self.plane(centre)}
        return looks

    def add_centres(self) -> None:
        """Add the centres, the largest clusters first."""
        sizes = self._results["kmeans"]["cluster_size"].read()
        order = np.argsort(-sizes, kind="stable")[:_MOST_CLUSTERS]
        looks, keeping = self._centre_looks(order), self._left - _CENTRE_SHARE * self._room
        for number in order.tolist():
            entry = {
                "id": number,
                "size": sizes[number].item(),
                **looks[number],
                "typical": [],
                "untypical": [],
            }
            if not self._admit([entry], keeping):
                break
            self.clusters.append(entry)

    def _most_listed(self) -> float:
        """Return how many patches can be listed, if each must have a picture of its image."""
        is_short = self.backdrops is not None and 0 < self._image_room < LEAST_IMAGE_BYTES * len(
            self.backdrops
        )
        is_short &= self._image_room == _IMAGE_SHARE * self._whole_room
        return 0.7 * self._image_room / LEAST_IMAGE_BYTES if is_short else np.inf

    def add_members(self) -> None:
        """Add the least typical patches, and as many members of each cluster as there is room for."""
        numbers = np.array([cluster["id"] for cluster in self.clusters], np.int64)
        counts = {"nearest": _TYPICAL, "farthest": _UNTYPICAL, "overall": _OUTLIERS}
        extremes = find_extremes(self._results["kmeans"], numbers, **counts)
        keeping = self._left - _MEMBER_SHARE * self._room
        outliers = self._thumbnails(extremes.overall["patch"].tolist())
        self.outliers = [entry for entry in outliers if self._admit([entry], keeping)]

        # The outliers are as a rule the busiest patches, so their size is a safe guess.
        affordable = int(min(self._most_listed(), (self._left - keeping) * len(outliers) / size_of(outliers)))
        thirds = min(_UNTYPICAL, max(1, affordable // max(1, 3 * len(numbers))))
        members = [extremes.of_cluster(number) for number in numbers[: max(0, affordable) // 3].tolist()]
        members = [(near[: 2 * thirds], far[:thirds]) for near, far in members]
        wanted = [patch for near, far in members for patch in near + far]
        entries = dict(zip(wanted, self._thumbnails(wanted), strict=True))
        for cluster, (near, far) in zip(self.clusters, members, strict=False):
            if not self._admit([entries[patch] for patch in near + far], keeping):
                break
            cluster.update(typical=[entries[p] for p in near], untypical=[entries[p] for p in far])

    def add_copies(self, location: str) -> None:
        count = int(min(_GROUPS, 1 + self._most_listed() / 3 / _COPIES))
        copies, groups = choose_groups(self._results, location, count, _COPIES), []
        entries = iter(self._thumbnails([each.patch for group in copies.groups for each in group.members]))
        keeping = self._left - _COPY_SHARE * self._room
        for number, size, members in copies.groups:
            listed = [{**next(entries), "keep": keep, "apart": distance} for _, keep, distance in members]
            if self._admit([*listed, {"id": number, "size": size, "members": []}], keeping):
                groups.append({"id": number, "size": size, "members": listed})
        name = shorten(location.rpartition("/")[2].encode(errors="replace").decode(), 60)
        self.copies = {"groups": groups, "rows": copies.n_rows, "toDrop": copies.n_to_drop, "file": name}

    def _read_patches(self, patches: Sequence[int], side: int) -> list[Entry]:
        if self.tone is None:
            return self._thumbnails(patches)
        largest_error = error_range(self._results) if "fragments" in self._results else 1.0
        reduce = functools.partial(_explorable, self.tone, largest_error)
        entries = read_views(self._results, patches, reduce, side=side)
        self._locate(entries)
        return entries

    def _with_trees(self, entries: list[Entry]) -> Iterator[Entry]:
        """Parse a few patches at a time: a forest takes far more memory than its bytes in the page."""
        for first in range(0, len(entries), _FORESTS_AT_ONCE):
            some = entries[first : first + _FORESTS_AT_ONCE]
            if "leaves" in some[0]:
                trees = forests(self._results, [entry.pop("leaves") for entry in some])
                for entry, nodes in zip(some, trees, strict=True):
                    entry["tree"] = [number for node in nodes for number in node]
            yield from some

    def _fill(self, waiting: list[int], side: int, keeping: float, guess: float, **marks: bool) -> None:
        """Add patches in order until one does not fit. Batches are sized so that little is read in vain."""
        while waiting:
            count = max(1, int((self._left - keeping) / guess)) + 1
            entries, waiting = self._read_patches(waiting[:count], side), waiting[count:]
            for entry in self._with_trees(entries):
                entry.update(marks)
                if not self._admit([entry], keeping):
                    return
                self.patches.append(entry)
            guess = 0.8 * size_of(entries) / len(entries)

    def add_patches(self, sample: int, seed: int) -> int:
        """Add a uniform sample, and then the least typical patches that it missed. Return their step."""
        n, n_bands = self._results.n_patches, len(self.tone.bands) if self.tone else 0
        side = choose_side(self._shape, min(sample, n), n_bands, self._room)
        step = thinning(self._shape, side) if self.tone else 1
        order = patches_to_show(n, sample, seed)
        guess = _ENTRY_BYTES + (
            self._shape[0] * self._shape[1] / step**2 * (2 + 2 * n_bands) if n_bands else 0
        )
        self._fill(order, side, min(0.1 * self._left, guess * len(self.outliers)), guess)
        shown = {entry["id"] for entry in self.patches}
        missed = [entry["id"] for entry in self.outliers if entry["id"] not in shown]
        self._fill(missed, side, 0, guess, extra=True)
        self.patches.sort(key=lambda entry: ("extra" in entry, entry["id"]))
        return step

    def _listed(self) -> list[Entry]:
        """Return the patches that the page lists, those first that it would be worst to leave bare."""
        copies = [each for group in (self.copies or {}).get("groups", []) for each in group["members"]]
        members = [list(enumerate(each["typical"] + each["untypical"])) for each in self.clusters]
        in_turn = sorted((pair for pairs in members for pair in pairs), key=lambda pair: pair[0])
        return self.outliers + copies + [entry for _, entry in in_turn]

    def images(self) -> dict[int, Entry]:
        """Describe every image that is named. Those of listed patches get their pictures first."""
        if (backdrops := self.backdrops) is None:
            return {}
        listed = self._listed() if self._image_room else []
        drawn = list(dict.fromkeys(entry["image"] for entry in listed))
        room = self._image_room + self._left
        if self._image_room:
            counts = Counter(entry["image"] for entry in self.patches)
            most = max(min(_OF_THE_SAMPLE, int(room / LEAST_IMAGE_BYTES)), int(room / 4 / LEAST_IMAGE_BYTES))
            drawn = list(dict.fromkeys(drawn + [image for image, _ in counts.most_common()]))[
                : max(most, len(drawn))
            ]
        (height, width), side = self._shape[:2], max(_LEAST_CLOSE_UP_SIDE, 3 * max(self._shape[:2]))
        close_ups = [
            backdrops.whole(each["image"]).around(each["top"] + height / 2, each["left"] + width / 2, side)
            for each in listed
            if "top" in each
        ]
        named = image_names(backdrops, sorted(self._images))
        paid = sum(self._name_bytes[image] + _NAMING_BYTES for image in drawn)
        return named | image_entries(backdrops, drawn, close_ups, room + paid)


def rows_view(found: Found, sample: int, seed: int, bands: Bands, room: float) -> Entry:
    """Return what the views of clusters, outliers, near copies and sampled patches share."""
    results = found.rows
    assert results is not None
    gathered, step = _Gatherer(found, results, bands, room), 1
    if "kmeans" in results:
        gathered.add_centres()
    if results.has_labels:
        gathered.add_members()
    if found.copies is not None:
        gathered.add_copies(found.copies)
    if has_pixels := "patches" in results or "fragments" in results:
        step = gathered.add_patches(sample, seed)
    shape, n_random = image_shape(results.patch_shape), sum("extra" not in each for each in gathered.patches)
    height, width = (-(-length // step) for length in shape[:2])
    return {
        **{name: getattr(gathered, name) for name in ("clusters", "outliers", "copies", "patches")},
        "images": gathered.images(),
        "areVectors": gathered.tone is None,
        "allPatches": results.n_patches,
        "allClusters": results["kmeans"].summary["n_clusters"] if "kmeans" in results else 0,
        "allImages": 0 if gathered.backdrops is None else len(gathered.backdrops),
        "hasLabels": results.has_labels,
        "hasGrammar": "syntax" in results,
        "random": n_random,
        "isCutShort": has_pixels and n_random < min(sample, results.n_patches),
        "seed": seed,
        "height": height,
        "width": width,
        "step": step,
        "isLossy": max(height, width) > LOSSLESS_SIDE,
        "patchHeight": shape[0],
        "patchWidth": shape[1],
        "levels": results.n_levels,
        "tone": tone_note(results.stores.get("patches"), gathered.tone, shape[2]),
        "largestError": error_range(results) if "fragments" in results else None,
        "privateColour": PRIVATE_COLOUR,
    }
