"""Figures of what was found in whole images: motifs, segments, novelty and words."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from distfrag._answers.motifs.model import Model
from distfrag._answers.motifs.view import Occurrences, symbol_rgba
from distfrag._answers.novelty.view import NORMAL_SCORES, heat_scale, most_unusual, read_heat, some_scores
from distfrag._answers.segments.view import (
    choose_images,
    read_labels,
    segment_colours,
    segment_labels,
    typical_crops,
)
from distfrag._data.rows.origins import Origins
from distfrag._encoders.words.view import word_pictures
from distfrag._runtime.errors import InputError
from distfrag._runtime.parameters import real_number, whole_number
from distfrag._runtime.stores.folder import Location
from distfrag._runtime.stores.store import Store
from distfrag._views.report.backdrops import Backdrops
from distfrag._views.report.found import open_found
from distfrag._views.report.wording import brief, counted
from distfrag.plot import _axes

_Bands = Sequence[int] | None
_SIDE, _SMALL_SIDE = 1200, 500  # Larger images are shrunk to these.
_CROPS, _RULES, _SEGMENTS = 4, 12, 16


def _open(results: Location, kind: str, bands: _Bands) -> tuple[Store, Backdrops | None]:
    found = open_found(results)
    store = found.one(kind)
    return store, Backdrops(Origins.of(store), found.nearby, bands) if "files" in store else None


def _open_with_images(results: Location, kind: str, bands: _Bands) -> tuple[Store, Backdrops]:
    store, backdrops = _open(results, kind, bands)
    if backdrops is None:
        raise InputError(f"{store} holds a model but no images; use it on some with `distfrag apply`")
    return store, backdrops


def _opacity(opacity: float) -> float:
    if real_number("opacity", opacity) > 1:
        raise InputError(f"`opacity` must be from 0 to 1, not {opacity!r}")
    return float(opacity)


def _on_paper(rgba: np.ndarray) -> np.ndarray:
    return np.where(rgba[..., 3:] > 0, rgba[..., :3], _axes.PAPER).astype(np.uint8)


def motifs(results: Location, *, count: int = 60, bands: _Bands = None) -> Figure:
    """Draw the `count` motifs that save the most, with their numbers and how often they occur."""
    store, backdrops = _open(results, "motifs", bands)
    model, tone = Model.read(store), None if backdrops is None else backdrops.tone
    if not model.shapes:
        raise InputError(f"{store} holds no motif: {store.summary.get('note', 'none was asked for')}")
    counts = store["motif_count"].read() if "motif_count" in store else model.counts
    numbers = range(min(whole_number("count", count), len(counts)))
    pictures = [_on_paper(symbol_rgba(model, number, tone)) for number in numbers]
    titles = [f"{number}: {counts[number]:,}" for number in numbers]
    title = (
        f"The first {len(numbers):,} of {len(counts):,} motifs" if len(numbers) < len(counts) else "Motifs"
    )
    return _axes.draw_grid(pictures, titles, f"{title} (number: occurrences)", inches=0.85)


def motif(results: Location, number: int, *, count: int = 3, bands: _Bands = None) -> Figure:
    """Draw one motif, the rules that it belongs to, and its outline in up to `count` images."""
    store, backdrops = _open_with_images(results, "motifs", bands)
    model, count = Model.read(store), whole_number("count", count)
    if whole_number("number", number, least=0) >= len(model.shapes):
        raise InputError(f"there is no motif {number}; {store} has {len(model.shapes)}, numbered from 0")
    rules = sorted((rule for rule in model.rules if number in rule.motifs), key=lambda rule: -rule.n_uses)
    symbols = [number, *(rule.symbol for rule in rules[: _RULES - 1])]
    titles = [f"motif {number}", *(f"rule {rule.symbol}: {rule.n_uses:,}" for rule in rules[: _RULES - 1])]
    areas = Occurrences(store, model, backdrops).of_motif(number, count)
    occurs = counted(int(store["motif_count"].take([number])[0]), "occurrence")
    title = f"Motif {number} has {occurs}, and belongs to {counted(len(rules), 'rule')}"
    figure, (above, below) = _axes.stacked(title, 11, [1.1, 3.4 * max(1, math.ceil(len(areas) / 3))])
    pictures = [_on_paper(symbol_rgba(model, symbol, backdrops.tone)) for symbol in symbols]
    _axes.fill_grid(above, pictures, titles, max(6, len(symbols)))
    all_axes, edges = (
        _axes.grid_axes(below, len(areas), min(3, len(areas))),
        _axes.edges_of(model.motifs[number].support),
    )
    _axes.show_frames(all_axes, backdrops, [area.frame.within(_SIDE) for area in areas])
    for axes, area in zip(all_axes, areas, strict=True):
        corners = np.array(area.places[number])[:, None, None, ::-1]
        _axes.outline(axes, (corners + edges).reshape(-1, 2, 2), width=0.7)
    return figure


def segments(results: Location, *, count: int = 6, opacity: float = 0.5, bands: _Bands = None) -> Figure:
    """Draw the segments over `count` images, and under them each one's share and typical crops."""
    (store, backdrops), opacity = _open_with_images(results, "segments", bands), _opacity(opacity)
    images = sorted(choose_images(store, backdrops, whole_number("count", count)))
    frames = [backdrops.whole(image).within(_SIDE) for image in images]
    maps, shares = read_labels(store, frames), store.summary["shares"]
    columns, n_listed = min(3, len(frames)), min(_SEGMENTS, len(shares))
    image_inches = min(5, 10.5 / columns * frames[0].height / frames[0].width) + 0.3
    heights = [image_inches * math.ceil(len(frames) / columns), 1.0 * math.ceil(n_listed / 4)]
    title = f"{counted(len(shares), 'segment')} in {len(frames):,} of {counted(len(backdrops), 'image')}"
    figure, (above, below) = _axes.stacked(title, 11, heights)
    all_axes, colours = _axes.grid_axes(above, len(frames), columns), segment_colours(np.arange(len(shares)))
    _axes.show_frames(all_axes, backdrops, frames)
    palette = np.vstack([(0, 0, 0, 0), np.column_stack([colours, np.full(len(colours), 255)])]).astype(
        np.uint8
    )
    for axes, frame, labels in zip(all_axes, frames, maps, strict=True):
        axes.imshow(palette[labels], alpha=opacity, extent=_axes.extent_of(frame))

    crops = sorted(typical_crops(store, frames, maps, _CROPS), key=lambda crop: crop.frame.image)
    pictures = list(backdrops.read([crop.frame for crop in crops]))
    for segment, axes in enumerate(_axes.grid_axes(below, n_listed, min(4, n_listed))):
        own = [each.pixels for crop, each in zip(crops, pictures, strict=True) if crop.segment == segment]
        axes.set(xlim=(0, _CROPS), ylim=(-0.15, 1 if crops else 0), aspect="equal")
        for place, pixels in enumerate(each for each in own if each is not None):
            _axes.show(axes, pixels, extent=(place + 0.02, place + 0.98, 0.02, 0.98))
        axes.fill_between([0, _CROPS], -0.15, -0.02, color=colours[segment] / 255)
        axes.set(xticks=[], yticks=[], frame_on=False)
        axes.set_title(f"segment {segment_labels(store)[segment]}: {shares[segment]:.1%}", fontsize=8)
    return figure


def _draw_scores(axes: Axes, store: Store) -> None:
    names = {"score": "these images", NORMAL_SCORES: "normal images, held out"}
    scores = {label: some_scores(store, name) for name, label in names.items() if name in store}
    edges = np.histogram_bin_edges(np.concatenate(list(scores.values())), 60).tolist()
    for label, values in scores.items():
        axes.hist(
            values, edges, weights=np.full(len(values), 1 / max(1, len(values))), alpha=0.6, label=label
        )
    if (threshold := store.summary.get("threshold")) is not None:
        axes.axvline(
            threshold, color="black", label=f"threshold: {counted(store.summary['n_suspect'], 'suspect')}"
        )
    axes.set(xlabel="score", ylabel="share")
    axes.legend(fontsize=8, frameon=False)
    axes.spines[["top", "right"]].set_visible(False)


def novelty(results: Location, *, count: int = 12, opacity: float = 0.7, bands: _Bands = None) -> Figure:
    """Draw the `count` most unusual images beside heat maps on one scale, and the spread of all scores."""
    (store, backdrops), opacity = _open_with_images(results, "novelty", bands), _opacity(opacity)
    ranked, (low, high) = most_unusual(store, whole_number("count", count)), heat_scale(store)
    if not len(ranked):
        raise InputError(f"no image of {store} has a score, since all are nodata")
    frames = [backdrops.whole(image).within(_SMALL_SIDE) for image in ranked["image"].tolist()]
    columns = 2 * min(3, len(frames))
    title = f"The {len(frames):,} most unusual of {counted(len(backdrops), 'image')}"
    heights = [2.1 * math.ceil(2 * len(frames) / columns), 1.8]
    figure, (above, below) = _axes.stacked(title, max(5, 1.85 * columns), heights)
    all_axes = _axes.grid_axes(above, 2 * len(frames), columns)
    _axes.show_frames(all_axes, backdrops, [frame for frame in frames for _ in range(2)])
    layers = zip(all_axes[1::2], frames, read_heat(store, frames), ranked["score"].tolist(), strict=True)
    for rank, (axes, frame, heat, score) in enumerate(layers, 1):
        clear_if_cool = opacity * (2.5 * np.interp(heat, (low, high), (0, 1)) - 0.75).clip(0, 1)
        axes.imshow(
            heat, cmap="magma", vmin=low, vmax=high, alpha=clear_if_cool, extent=_axes.extent_of(frame)
        )
        axes.set_title(f"rank {rank}, score {brief(score)}", fontsize=8)
    _draw_scores(below.add_subplot(), store)
    return figure


def words(results: Location, *, count: int = 256, bands: _Bands = None) -> Figure:
    """Draw the first `count` visual words, with their numbers. Each has its full contrast."""
    pictures = word_pictures(open_found(results).one("words"), bands)
    shown = list(pictures[: whole_number("count", count)])
    title = f"The first {len(shown):,} of {len(pictures):,} words" if len(shown) < len(pictures) else "Words"
    return _axes.draw_grid(shown, list(map(str, range(len(shown)))), title, inches=0.5)
