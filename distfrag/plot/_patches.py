"""Figures of patches and vectors: clusters, outliers, near copies, fragments and syntax."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from distfrag._answers.curation.view import copies_view
from distfrag._methods.fragments.view import error_range
from distfrag._methods.fragments.view_patches import CodedPatch, forests, labels_at, read_coded
from distfrag._methods.kmeans.extremes import find_extremes
from distfrag._methods.kmeans.view import centre_pictures
from distfrag._runtime.errors import InputError
from distfrag._runtime.parameters import whole_number
from distfrag._runtime.stores.folder import Location
from distfrag._views.report.chosen_rows import (
    ChosenRow,
    as_it_is,
    read_rows,
)
from distfrag._views.report.display import choose_tone
from distfrag._views.report.found import Found, nearby_stores, open_found
from distfrag._views.report.frames import Frame
from distfrag._views.report.listing import are_vectors, row_backdrops, row_nouns
from distfrag._views.report.sample import patches_to_show
from distfrag._views.report.wording import brief, shorten
from distfrag._views.results import Results, open_results
from distfrag.plot import _drawing
from distfrag.plot._axes import draw_grid

_Bands = Sequence[int] | None
_SIDE = 1024  # Larger patches are thinned to this.


def curves(results: Location) -> Figure:
    """Draw the k-means criterion by step, the code length by merge, and the rules of each syntax level."""
    opened = open_results(results)
    found = [curve for view in Found(opened.folder, opened).views for curve in view.curves()]
    if not found:
        raise InputError(f"{opened.folder} holds no curve to draw; run `distfrag kmeans` or `fragment` first")
    return _drawing.draw_curves(found)


def centers(results: Location, *, count: int = 256, bands: _Bands = None) -> Figure:
    """Draw the centres of the `count` largest clusters, with their numbers and sizes."""
    opened = open_results(results)
    store = opened["kmeans"]
    sizes = store["cluster_size"].read()
    order = np.argsort(-sizes, kind="stable")[: whole_number("count", count)]
    drawn = dict(centre_pictures(store, order, choose_tone(opened, bands)))
    pictures = [drawn[number] for number in order.tolist()]
    titles = [f"{number}: {brief(sizes[number].item())}" for number in order]
    title = (
        f"The {len(order):,} largest of {len(sizes):,} clusters" if len(order) < len(sizes) else "Clusters"
    )
    return draw_grid(pictures, titles, f"{title} (number: size)", inches=0.85)


def _pictured(
    opened: Results, numbers: Sequence[int], bands: _Bands
) -> list[tuple[ChosenRow, np.ndarray, str]]:
    """Return each row with its picture and its place. A vector's picture is its image or its tile."""
    if opened.values is None:
        opened.require_rows()
    chosen = read_rows(opened, numbers, as_it_is, side=_SIDE)
    backdrops = row_backdrops(opened, nearby_stores(opened), bands, None)
    tone = choose_tone(opened, None if are_vectors(opened) else bands)
    pictures = [tone(row.pixels) for row in chosen if row.pixels is not None]
    if backdrops is None:
        noun = row_nouns(opened)[0]
        places = [shorten(str(row.facts.get("name", f"{noun} {row.number}")), 24) for row in chosen]
        return list(zip(chosen, pictures, places, strict=True))
    images = _drawing.images_of(backdrops, chosen)
    places, frames = (
        [origin.short_name for origin in backdrops.origins(images)],
        list(map(backdrops.whole, images)),
    )
    if opened.origins.are_placed:
        corners = [(row.facts["top"], row.facts["left"]) for row in chosen]
        places = [
            f"{name}\ntop {top}, left {left}" for name, (top, left) in zip(places, corners, strict=True)
        ]
        frames = [
            Frame(image, *corner, *opened.window) for image, corner in zip(images, corners, strict=True)
        ]
    if are_vectors(opened):
        drawn = backdrops.read([frame.within(_SIDE // 4) for frame in frames])
        pictures = [
            own if each.pixels is None else each.pixels for own, each in zip(pictures, drawn, strict=True)
        ]
    return list(zip(chosen, pictures, places, strict=True))


def _places(opened: Results, numbers: np.ndarray, title: str, bands: _Bands) -> Figure:
    found = _pictured(opened, numbers.tolist(), bands)
    titles = [f"{place}\ndistance {brief(patch.facts['distance'])}" for patch, _, place in found]
    return draw_grid([picture for _, picture, _ in found], titles, title, inches=1.6, columns=6)


def copies(results: Location, *, count: int = 8, bands: _Bands = None) -> Figure:
    """Draw the `count` dropped rows that are farthest from those kept for them, each beside that one."""
    found = open_found(results)
    if found.results is None or (view := copies_view(found.results, found.folder)) is None:
        raise InputError(f"{found.folder} holds no near copies; write them there with `distfrag duplicates`")
    pairs = view.copies.farthest.query("~leak")[: whole_number("count", count)]
    if not len(pairs):
        raise InputError(f"{view.location} lists no near copies; raise `within` to find some")
    pictured = _pictured(found.results, pairs[["patch", "match"]].to_numpy().ravel().tolist(), bands)
    remarks = [text for distance in pairs["distance"] for text in (f"dropped, {distance:.4g} from", "kept")]
    titles = [f"{place}\n{remark}" for (_, _, place), remark in zip(pictured, remarks, strict=True)]
    return draw_grid([picture for _, picture, _ in pictured], titles, "Near copies", inches=1.7, columns=4)


def members(results: Location, cluster: int, *, count: int = 12, bands: _Bands = None) -> Figure:
    """Draw the `count` patches nearest to a cluster's centre, with their files and positions."""
    opened = open_results(results)
    n_clusters = opened["kmeans"].summary["n_clusters"]
    if whole_number("cluster", cluster, least=0) >= n_clusters:
        raise InputError(f"there is no cluster {cluster}; give one from 0 to {n_clusters - 1}")
    count = whole_number("count", count)
    near = find_extremes(opened["kmeans"], np.array([cluster]), nearest=count, farthest=0, overall=0).nearest
    if not len(near):
        raise InputError(f"cluster {cluster} is empty; choose another")
    return _places(opened, near["patch"], f"Typical members of cluster {cluster}", bands)


def outliers(results: Location, *, count: int = 24, bands: _Bands = None) -> Figure:
    """Draw the `count` patches farthest from their centres, with their files and positions."""
    opened, count = open_results(results), whole_number("count", count)
    far = find_extremes(opened["kmeans"], np.arange(0), nearest=0, farthest=0, overall=count).overall
    return _places(opened, far["patch"], f"The least typical {row_nouns(opened)[1]}", bands)


def _level(opened: Results, level: int | None) -> int:
    if level is not None and whole_number("level", level, least=0) > opened.n_levels:
        raise InputError(f"there is no level {level}; give one from 0 to {opened.n_levels}")
    return opened.n_levels if level is None else int(level)


def _coded(opened: Results, given: int | Sequence[int]) -> list[CodedPatch]:
    numbers, n = np.atleast_1d(given), opened["fragments"].summary["n_patches"]
    if numbers.ndim != 1 or not numbers.size or numbers.dtype.kind not in "iu":
        raise InputError(f"give one or more patch numbers, not {given!r}")
    if not 0 <= numbers.min() <= numbers.max() < n:
        raise InputError(f"there are {n:,} patches; give numbers from 0 to {n - 1}")
    return read_coded(opened, numbers.tolist(), as_it_is, side=_SIDE)


def patches(
    results: Location,
    indices: int | Sequence[int] | None = None,
    *,
    levels: Sequence[int] | None = None,
    bands: _Bands = None,
) -> Figure:
    """Draw a row for each patch: original, decoding, error, fragment map and syntax maps.

    Parameters
    ----------
    indices : int or sequence of int, optional
        The patches' numbers. By default four, evenly spaced.
    levels : sequence of int, optional
        The syntax levels whose labels are drawn. By default the last.
    """
    opened = open_results(results)
    if indices is None:
        indices = np.unique((2 * np.arange(4) + 1) * opened.n_patches // 8).tolist()
    chosen = _coded(opened, indices)
    shown = [_level(opened, level) for level in ([None] if levels is None else np.atleast_1d(levels))]
    trees = forests(opened, [patch.leaves for patch in chosen])
    tone, shown = choose_tone(opened, bands), [0, *filter(None, shown)]
    return _drawing.draw_patches(chosen, trees, shown, tone, error_range(opened))


def tree(results: Location, index: int, *, bands: _Bands = None) -> Figure:
    """Draw a patch's syntax forest. Each node shows its region, and the level that made it."""
    opened = open_results(results)
    opened["syntax"]
    (patch,) = _coded(opened, [whole_number("index", index, least=0)])
    return _drawing.draw_forest(patch, forests(opened, [patch.leaves])[0], choose_tone(opened, bands))


def _areas(patch: CodedPatch) -> tuple[list[int], np.ndarray]:
    return patch.leaves, patch.areas()[1:]


def label(
    results: Location,
    symbol: int | None = None,
    *,
    level: int | None = None,
    count: int = 24,
    sample: int = 2000,
    seed: int = 0,
    bands: _Bands = None,
) -> Figure:
    """Draw one label's region in the patches that have it, and where those lie in their source images.

    Parameters
    ----------
    symbol : int, optional
        The label. By default the one that covers the most of the sample, among those that recur.
    level : int, optional
        The syntax level, by default the last. At level 0 the labels are fragments.
    count : int
        How many patches to draw, those with the largest regions first.
    sample, seed : int
        How many patches are searched, drawn at random with this seed.
    """
    opened, count = open_results(results), whole_number("count", count)
    level, seed = _level(opened, level), whole_number("seed", seed, least=0)
    numbers = sorted(patches_to_show(opened.n_patches, whole_number("sample", sample), seed))
    leaves, areas = zip(*read_coded(opened, numbers, _areas, side=_SIDE), strict=True)
    labels = [labels_at(nodes, level) for nodes in forests(opened, leaves)]
    covered: dict[int, Counter[int]] = {}  # For each label, its pixels in each patch.
    for i, over in enumerate(labels):
        for leaf, area in zip(leaves[i], areas[i].tolist(), strict=True):
            covered.setdefault(over[leaf], Counter())[i] += area
    if symbol is None and covered:
        symbol = max(covered, key=lambda each: (len(covered[each]) > 1, covered[each].total()))
    if symbol not in covered:
        raise InputError(
            f"none of the {len(numbers):,} sampled patches has label {symbol} at level {level}; "
            "choose another, or raise sample"
        )
    largest = [i for i, _ in covered[symbol].most_common(count)]
    chosen = _coded(opened, [numbers[i] for i in largest])
    masks = [
        _drawing.mask(patch, {leaf for leaf, over in labels[i].items() if over == symbol})
        for i, patch in zip(largest, chosen, strict=True)
    ]
    title = f"Label {symbol} at level {level} is in {len(covered[symbol]):,} of {len(numbers):,} patches"
    if len(numbers) < opened.n_patches:
        title += " sampled"
    if len(covered[symbol]) > count:
        title += f"; its {count} largest regions"
    tone = choose_tone(opened, bands)
    backdrops = row_backdrops(opened, nearby_stores(opened), bands, tone)
    return _drawing.draw_label(
        list(zip(chosen, masks, strict=True)), backdrops, opened.patch_shape, tone, title
    )
