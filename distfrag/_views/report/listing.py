"""The rows that a page lists, with their thumbnails and their images, within the page's bytes."""

import functools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from distfrag._data.rows.origins import Origins
from distfrag._runtime.stores.store import Store
from distfrag._views.report.backdrops import Backdrops, tone_note
from distfrag._views.report.chosen_rows import ChosenRow, read_rows
from distfrag._views.report.display import Bands, Choices, Tone, choose_tone, image_shape, picture_uri
from distfrag._views.report.entries import LEAST_IMAGE_BYTES, Entry, image_entries, image_names, size_of
from distfrag._views.report.frames import Frame
from distfrag._views.report.paths import common_folder, path_from
from distfrag._views.report.vectors import Plane
from distfrag._views.report.wording import shorten
from distfrag._views.results import Results

LARGEST_SIDE, THUMBNAIL_SIDE = 384, 96

_LEAST_CLOSE_UP_SIDE = 160
_IMAGE_SHARE = 0.4
_NAMING_BYTES = 90
_OF_THE_SAMPLE = 48  # At least so many images get a picture only because sampled patches lie in them.


def _thumbnail(tone: Tone, row: ChosenRow) -> Entry:
    picture = (
        {} if row.pixels is None else {"picture": picture_uri(tone(row.pixels), THUMBNAIL_SIDE, quality=80)}
    )
    return {"id": row.number, **row.facts, **picture}


def _point(plane: Plane | None, row: ChosenRow) -> Entry:
    place = {} if plane is None or row.pixels is None else {"at": plane(row.pixels)}
    return {"id": row.number, **row.facts, **place}


def are_vectors(results: Results) -> bool:
    """Say whether the rows are not worth drawing. The fragments of flat rows are."""
    return len(results.patch_shape) == 1 and "fragments" not in results


def row_nouns(results: Results) -> tuple[str, str]:
    """Return what the user would call a row, and several."""
    if len(results.patch_shape) != 1:
        return "patch", "patches"
    noun = "tile" if results.origins.are_placed else "image" if results.origins.has_images else "vector"
    return noun, f"{noun}s"


def id_folder(origins: Origins) -> str:
    """Ids are often paths. They are too many to read, so the folder is that of the first and the last."""
    ids = origins.columns["id"]
    is_path = str(ids.take([0])[0]).startswith("/")
    return common_folder(ids, {0, ids.n_chunks - 1}) if is_path else ""


def row_backdrops(
    results: Results, nearby: Sequence[Store], bands: Bands, tone: Tone | None
) -> Backdrops | None:
    """Return the images that the rows came from, if they came from any."""
    return Backdrops(results.origins, nearby, bands, tone) if results.origins.has_images else None


class Listing:
    """What the views of rows share. Each pays with `admit` for what it lists, so all stay within `room`."""

    def __init__(self, results: Results, nearby: Sequence[Store], choices: Choices, room: float) -> None:
        self.results, self.choices, self.shape = results, choices, image_shape(results.patch_shape)
        self.window = results.window if results.origins.are_placed else self.shape[:2]
        self.tone = None if are_vectors(results) else choose_tone(results, choices.bands)
        self.plane = Plane.of(results) if self.tone is None and not results.origins.has_images else None
        self.backdrops = row_backdrops(results, nearby, choices.bands, self.tone)
        self._image_room = 0.0
        self.most_listed = np.inf  # How many rows can be listed, if each must have a picture of its image.
        if self.backdrops is not None and not self._fill_their_images(self.backdrops):
            wanted = 0.5 * self._n_source_pixels() + 2000 * len(self.backdrops)
            self._image_room = min(_IMAGE_SHARE * room, wanted)
            if self._image_room < min(wanted, LEAST_IMAGE_BYTES * len(self.backdrops)):
                self.most_listed = 0.7 * self._image_room / LEAST_IMAGE_BYTES
        self.room = self.left = room - self._image_room
        self._images: set[int] = set()
        self._name_bytes: dict[int, int] = {}
        self.listed: list[Entry] = []  # Their images get pictures, in this order.
        self.sampled: list[Entry] = []  # Their images get what room is left.
        self.least_typical: list[int] = []  # They join the sample.

    @functools.cached_property
    def _file_folder(self) -> str:
        return common_folder(self.results.origins.tables["files"])

    def _n_source_pixels(self) -> int:
        tables = self.results.origins.tables
        columns = [tables[f"image_{name}"].read().astype(np.int64) for name in ("pages", "height", "width")]
        return int(np.prod(columns, axis=0).sum())

    def _fill_their_images(self, backdrops: Backdrops) -> bool:
        """Say whether each patch is a whole image, so that it is its own backdrop."""
        return (
            self.results.values is not None
            and self._n_source_pixels() == len(backdrops) * self.shape[0] * self.shape[1]
        )

    def located(self, entries: list[Entry]) -> list[Entry]:
        """Replace each entry's source and page by its image or, for a vector, by its file and id."""
        tables, placed = self.results.origins.tables, [entry for entry in entries if "source" in entry]
        if not placed:
            return entries
        files, pages = np.array([(entry.pop("source"), entry.pop("page")) for entry in placed], np.int64).T
        if self.backdrops is None:
            folder = id_folder(self.results.origins) if "name" in placed[0] else ""
            for entry, file, row in zip(placed, tables["files"].take(files), pages.tolist(), strict=True):
                entry.update(file=shorten(path_from(self._file_folder, file), 300), row=row)
                entry.update(
                    {"name": shorten(path_from(folder, str(entry["name"])), 300)} if "name" in entry else {}
                )
            return entries
        for entry, image in zip(placed, self.backdrops.sources.numbers(files, pages).tolist(), strict=True):
            entry["image"] = image
        images = [entry["image"] for entry in placed]
        self._name_bytes.update(zip(images, map(size_of, self.backdrops.origins(images)), strict=True))
        return entries

    def beyond(self, share: float) -> float:
        """Return the bytes that must be kept if a share of the room is spent from now on."""
        return self.left - share * self.room

    def admit(self, entries: Sequence[Entry], keeping: float) -> bool:
        """Pay for entries and their images' names, unless that leaves less than `keeping` bytes."""
        new = {entry["image"] for entry in entries if "image" in entry} - self._images
        cost = size_of(entries) + sum(self._name_bytes[image] + _NAMING_BYTES for image in new)
        if self.left - cost < keeping:
            return False
        self.left -= cost
        self._images |= new
        return True

    def points(self, numbers: Sequence[int]) -> list[Entry]:
        """Return the entries of some vectors, without pictures."""
        point = functools.partial(_point, self.plane)
        return self.located(read_rows(self.results, numbers, point, side=self.shape[1]))

    def thumbnails(self, numbers: Sequence[int]) -> list[Entry]:
        """Return the entries of some rows. Those of patches and of tiles have a picture."""
        if self.tone is not None:
            thumbnail = functools.partial(_thumbnail, self.tone)
            return self.located(read_rows(self.results, numbers, thumbnail, side=LARGEST_SIDE))
        entries = self.points(numbers)
        if self.backdrops is not None and self.results.origins.are_placed:
            tiles = sorted(entries, key=lambda entry: entry["image"])
            frames = [Frame(each["image"], each["top"], each["left"], *self.window) for each in tiles]
            pictures = self.backdrops.read([frame.within(2 * THUMBNAIL_SIDE) for frame in frames])
            for entry, (pixels, _) in zip(tiles, pictures, strict=True):
                if pixels is not None:
                    entry["picture"] = picture_uri(pixels, THUMBNAIL_SIDE, quality=80)
        return entries

    def images(self) -> dict[int, Entry]:
        """Describe every image that is named. Those of listed patches get their pictures first."""
        if (backdrops := self.backdrops) is None:
            return {}
        listed = self.listed if self._image_room else []
        drawn = list(dict.fromkeys(entry["image"] for entry in listed))
        room = self._image_room + self.left
        if self._image_room:
            counts = Counter(entry["image"] for entry in self.sampled)
            most = max(min(_OF_THE_SAMPLE, int(room / LEAST_IMAGE_BYTES)), int(room / 4 / LEAST_IMAGE_BYTES))
            most, sampled = max(most, len(drawn)), [image for image, _ in counts.most_common()]
            drawn = list(dict.fromkeys(drawn + sampled))[:most]
        (height, width), side = self.window, max(_LEAST_CLOSE_UP_SIDE, 3 * max(self.window))
        close_ups = [
            backdrops.whole(each["image"]).around(each["top"] + height / 2, each["left"] + width / 2, side)
            for each in listed
            if "top" in each
        ]
        named = image_names(backdrops, sorted(self._images))
        paid = sum(self._name_bytes[image] + _NAMING_BYTES for image in drawn)
        return named | image_entries(backdrops, drawn, close_ups, room + paid)

    def entry(self) -> Entry:
        """Return what the views' scripts share. Call it after the views have listed their rows."""
        return {
            "patches": self.sampled,
            "images": self.images(),
            "areVectors": self.tone is None,
            "nouns": row_nouns(self.results),
            "allPatches": self.results.n_patches,
            "allImages": 0 if self.backdrops is None else len(self.backdrops),
            "hasLabels": self.results.has_labels,
            "patchHeight": self.window[0],
            "patchWidth": self.window[1],
            "tone": tone_note(self.results.origins, self.tone, self.shape[2]),
        }
