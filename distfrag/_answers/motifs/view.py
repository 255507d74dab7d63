"""The view of motifs: the gallery, the rules, and images in which each listed motif occurs."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from distfrag._answers.motifs.finding import join
from distfrag._answers.motifs.model import Model
from distfrag._answers.motifs.pictures import symbol_picture, symbol_pixels
from distfrag._answers.motifs.store import read_occurrences, read_overlaps
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.passes import run_pass
from distfrag._runtime.stores.arrays import StoredArray
from distfrag._runtime.stores.store import Store
from distfrag._views.report.backdrops import Backdrops
from distfrag._views.report.display import Bands, Tone, cut_out_uri
from distfrag._views.report.entries import (
    LEAST_IMAGE_BYTES,
    Entry,
    as_many_as_fit,
    image_entries,
    size_of,
    spread,
)
from distfrag._views.report.frames import Frame
from distfrag._views.report.view import Figure, ImagesView
from distfrag._views.report.wording import brief, counted

_MOST_MOTIFS, _MOST_RULES, _MOST_OVERLAPS, _WIDE_AREAS = 500, 1000, 24, 48
_WHOLE_SIDE, _WIDE_SIDE, _NARROW_SIDE = 3600, 768, 128  # Of the areas in which occurrences are marked.
_MOTIF_SHARE, _RULE_SHARE, _PLACE_SHARE = 0.15, 0.1, 0.2
_OWN_PLACES = 20
_BEST = np.dtype([(name, np.int64) for name in ("count", "image", "top", "left")])


class Area(NamedTuple):
    """Part of an image, and for each motif and rule in it the corners (top, left) of its uses."""

    frame: Frame
    places: dict[int, list[list[int]]]


def symbol_rgba(model: Model, symbol: int, tone: Tone | None) -> np.ndarray:
    """Return a motif or a rule as it looks in the pictures of its images, and transparent around it."""
    if tone is None:
        return symbol_picture(model, symbol)
    values, support = symbol_pixels(model, symbol)
    colours = np.broadcast_to(np.atleast_3d(tone(values)), (*support.shape, 3))
    return np.dstack([colours * support[..., None], 255 * support]).astype(np.uint8)


def _best_in_block(occurrences: StoredArray, n_motifs: int, block: Block) -> np.ndarray:
    found, best = read_occurrences(occurrences, block.index), np.zeros(n_motifs, _BEST)
    keys = found["image"] * n_motifs + found["motif"]
    _, pairs, counts = np.unique(keys, return_inverse=True, return_counts=True)
    order = np.lexsort((found["error"], -found["visible"], -counts[pairs], found["motif"]))
    motifs, firsts = np.unique(found["motif"][order], return_index=True)
    best["count"][motifs] = counts[pairs[order[firsts]]]
    for name in ("image", "top", "left"):
        best[name][motifs] = found[name][order[firsts]]
    return best


def _better(early: np.ndarray, late: np.ndarray) -> np.ndarray:
    return np.where(late["count"] > early["count"], late, early)


class Occurrences:
    """Where the motifs of a store lie."""

    def __init__(self, store: Store, model: Model, backdrops: Backdrops) -> None:
        self._array, self._model, self._backdrops = store["occurrences"], model, backdrops
        self._tiling = backdrops.sources.tiling(store.notes["tile_side"])
        # For each motif, a clear occurrence in the tile or small image that has the most of it.
        self.best = run_pass(
            Source(self._tiling.n_blocks, 1),
            functools.partial(_best_in_block, self._array, len(model.shapes)),
            _better,
            title="choosing the images to show",
            minor=True,
        )

    def around(self, motif: int, *, wide: bool = True) -> Area:
        """Return the area round a motif's best place, which if `wide` is all of an image that is not huge."""
        _, image, top, left = self.best[motif].tolist()
        whole, (height, width) = self._backdrops.whole(image), self._model.grammar.sizes[motif].tolist()
        side = max(_WIDE_SIDE if wide else _NARROW_SIDE, 2 * height, 2 * width)
        if wide and max(whole.shape) <= _WHOLE_SIDE:
            return self.within(whole)
        return self.within(whole.around(top + height // 2, left + width // 2, side))

    def across_collection(self, count: int, without: Container[int]) -> Iterator[Area]:
        """Yield evenly spaced images, or the middles of huge ones."""
        for whole in map(self._backdrops.whole, spread(count, len(self._backdrops))):
            if whole.image not in without:
                is_huge = max(whole.shape) > _WHOLE_SIDE
                yield self.within(whole.around(*whole.middle, _WIDE_SIDE) if is_huge else whole)

    def of_motif(self, motif: int, count: int) -> list[Area]:
        """Return up to `count` areas that hold a motif, in different images."""
        if not self.best["count"][motif]:
            return []
        first = self.around(motif)
        others = (
            area for area in self.across_collection(_WIDE_AREAS, [first.frame.image]) if motif in area.places
        )
        return [first, *itertools.islice(others, count - 1)]

    def within(self, frame: Frame) -> Area:
        grammar, region = self._model.grammar, frame.region(self._tiling)
        found = join([read_occurrences(self._array, block) for block in self._tiling.blocks_under(region)])
        found = found[found["image"] == frame.image]
        if not region.is_whole:
            middles = np.column_stack([found["top"], found["left"]]) + grammar.sizes[found["motif"]] // 2
            offsets = middles - (frame.top, frame.left)
            found = found[((offsets >= 0) & (offsets < frame.shape)).all(axis=1)]
        places, waiting = defaultdict(list), grammar.trees(grammar.parse(found)[0]) if len(found) else []
        while waiting:
            node = waiting.pop()
            waiting += node["children"]
            down, across = self._corners[node["symbol"]]
            places[node["symbol"]].append([node["top"] + down, node["left"] + across])
        return Area(frame, {symbol: sorted(corners) for symbol, corners in sorted(places.items())})

    @functools.cached_property
    def _corners(self) -> list[list[int]]:
        """A symbol lies where its first motif does. Its picture starts this far from there."""
        grammar = self._model.grammar
        leaves = grammar.spell(np.arange(grammar.n_motifs + len(grammar.rules)))
        firsts = np.flatnonzero(np.diff(leaves.trees, prepend=-1))
        return list(np.minimum.reduceat(leaves.corners, firsts).tolist())


def _areas(occurrences: Occurrences, n_motifs: int, room: float) -> list[Area]:
    """Give each motif an area that holds it, and then add images from all over the collection."""
    areas: list[Area] = []
    covered: set[int] = set()
    room -= (least := 12 * _OWN_PLACES + 100) * n_motifs
    for motif in np.flatnonzero(occurrences.best["count"][:n_motifs]).tolist():
        room += least
        if motif in covered:
            continue
        area = occurrences.around(motif, wide=len(areas) < _WIDE_AREAS)
        if size_of(area) > room:
            area = occurrences.around(motif, wide=False)
        if size_of(area) > room:
            area = Area(area.frame, {motif: area.places.get(motif, [])[:_OWN_PLACES]})
        areas.append(area)
        covered.update(area.places)
        room -= size_of(area)
    shown = {area.frame.image for area in areas}
    for area in occurrences.across_collection(max(0, _WIDE_AREAS - len(areas)), shown):
        if area.places and size_of(area) <= room:
            areas.append(area)
            room -= size_of(area)
    return areas


def _symbol_entry(model: Model, symbol: int, tone: Tone | None, **facts: object) -> Entry:
    rgba = symbol_rgba(model, symbol, tone)
    return {"id": symbol, "height": len(rgba), "width": rgba.shape[1], "picture": cut_out_uri(rgba), **facts}


def _gallery(store: Store, model: Model, tone: Tone | None, room: float) -> tuple[list[Entry], list[Entry]]:
    counts = store["motif_count"].read() if "motif_count" in store else model.counts
    most = min(_MOST_MOTIFS, int(room / 2 / LEAST_IMAGE_BYTES))
    motifs = [
        _symbol_entry(model, number, tone, count=int(counts[number]), saving=round(motif.saving))
        for number, motif in enumerate(model.motifs[:most])
    ]
    motifs = as_many_as_fit(motifs, _MOTIF_SHARE * room)
    rules = [rule for rule in model.rules if max(rule.motifs) < len(motifs)][:_MOST_RULES]
    entries = [
        _symbol_entry(model, rule.symbol, tone, count=rule.n_uses, parts=rule[1:3], motifs=rule.motifs)
        for rule in rules
    ]
    return motifs, as_many_as_fit(entries, _RULE_SHARE * room)


def _overlaps(store: Store, backdrops: Backdrops, most: int) -> list[Entry]:
    rows = read_overlaps(store)
    rows = rows[np.argsort(-rows["votes"], kind="stable")[:most]]
    entries = []
    for image, other, top, left in rows[["image", "other_image", "top", "left"]].tolist():
        first, second = backdrops.whole(image), backdrops.whole(other)
        height = min(first.height, top + second.height) - max(0, top)
        width = min(first.width, left + second.width) - max(0, left)
        corners = [(max(0, top), max(0, left)), (max(0, -top), max(0, -left))]
        entries.append({"images": [image, other], "boxes": [[*each, height, width] for each in corners]})
    return entries


def _marked(areas: Sequence[Area]) -> list[Entry]:
    return [{"image": frame.image, "box": frame.box, "places": places} for frame, places in areas]


def _without_places(store: Store, model: Model, tone: Tone | None, room: float) -> Entry:
    motifs, rules = _gallery(store, model, tone, room)
    entry = {"motifs": motifs, "rules": rules, "allMotifs": len(model.shapes), "allRules": len(model.rules)}
    return entry | {"note": store.summary.get("note"), "areas": [], "overlaps": [], "images": {}}


class MotifsView(ImagesView):
    def figures(self) -> list[Figure]:
        found, where = self.store.summary, self.where()
        if "covered_share" in found:
            occurrences = counted(found["n_occurrences"], "occurrence")
            where = f"{occurrences} {where}, on {found['covered_share']:.0%} of the pixels"
        return [Figure("Motifs", brief(found["n_motifs"]), where)]

    def entry_without_images(self, bands: Bands, room: float) -> Entry:
        return _without_places(self.store, Model.read(self.store), None, room)

    def entry(self, backdrops: Backdrops, bands: Bands, room: float) -> Entry:
        store, model = self.store, Model.read(self.store)
        entry = _without_places(store, model, backdrops.tone, room)
        if not entry["motifs"]:
            return entry
        areas = _areas(Occurrences(store, model, backdrops), len(entry["motifs"]), _PLACE_SHARE * room)
        overlaps = _overlaps(store, backdrops, min(_MOST_OVERLAPS, int(room / 20 / LEAST_IMAGE_BYTES)))
        entry |= {"areas": _marked(areas), "overlaps": overlaps, "allOverlaps": store.summary["n_overlaps"]}
        close_ups = [area.frame for area in areas]
        images = [frame.image for frame in close_ups] + [each for pair in overlaps for each in pair["images"]]
        return entry | {"images": image_entries(backdrops, images, close_ups, room - size_of(entry))}
