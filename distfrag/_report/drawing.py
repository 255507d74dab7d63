"""The matplotlib side of `distfrag.plot`."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from distfrag._report.display import PRIVATE_COLOUR, Tone, label_colours
from distfrag._report.results import Results, SourceImage
from distfrag._report.sources import is_whole, read_backdrop
from distfrag._report.summary import Curve, brief, counted, shorten
from distfrag._report.views import Node, View, labels_at

_VEIL, _VEIL_STRENGTH, _MARK = np.array([20, 44, 110]), 0.88, (1.0, 0.43, 0.08)
_MOST_SOURCES, _FOREST_COLUMNS, _WIDEST_INCHES = 3, 16, 60


def _show(axes: Any, pixels: np.ndarray, title: str = "", **options: Any) -> Any:
    axes.set(xticks=[], yticks=[], frame_on=False)
    axes.set_title(title, fontsize=8, parse_math=False)  # A file name may hold dollar signs.
    return axes.imshow(pixels, **{"cmap": "gray", "vmin": 0, "vmax": 255, **options})


def _fill_grid(figure: Any, pictures: Sequence[np.ndarray], titles: Sequence[str], columns: int) -> None:
    rows = math.ceil(len(pictures) / columns)
    for place, (picture, title) in enumerate(zip(pictures, titles, strict=True), 1):
        _show(figure.add_subplot(rows, columns, place), picture, title)


def draw_grid(
    pictures: Sequence[np.ndarray], titles: Sequence[str], title: str, *, inches: float, columns: int = 0
) -> Figure:
    columns = min(len(pictures), columns or math.ceil(math.sqrt(2 * len(pictures))))
    row_inches = inches + 0.16 * (1 + titles[0].count("\n"))
    size = max(3.5, columns * inches), math.ceil(len(pictures) / columns) * row_inches + 0.4
    figure = plt.figure(figsize=size, layout="constrained")
    _fill_grid(figure, pictures, titles, columns)
    figure.suptitle(title)
    return figure


def draw_curves(curves: Sequence[Curve]) -> Figure:
    figure = plt.figure(figsize=(4 * len(curves), 2.8), layout="constrained")
    for axes, curve in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves, strict=True):
        axes.plot(curve.x, curve.y, marker="o", markersize=4, markevery=[-1])
        axes.set(title=curve.title, xlabel=curve.x_label)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _images(results: Results, views: Sequence[View]) -> list[SourceImage]:
    return results.images(
        [(view.facts["source"], view.facts["page"]) for view in views if "source" in view.facts]
    )


def _name(image: SourceImage) -> str:
    return shorten(image.file.rpartition("/")[2], 24) + (f", page {image.page}" if image.page else "")


def places(results: Results, views: Sequence[View]) -> list[str]:
    if not (images := _images(results, views)):
        return [f"patch {view.patch}" for view in views]
    return [
        f"{_name(image)}\ntop {view.facts['top']}, left {view.facts['left']}"
        for view, image in zip(views, images, strict=True)
    ]


def mask(view: View, leaves: Collection[int]) -> np.ndarray:
    return np.array([False, *(leaf in leaves for leaf in view.leaves)])[view.regions]


def _veiled(shown: np.ndarray, region: np.ndarray) -> np.ndarray:
    colour = np.atleast_3d(shown)
    faded = _VEIL_STRENGTH * _VEIL + (1 - _VEIL_STRENGTH) * colour
    return np.where(region[..., None], colour, faded).round().astype(np.uint8)


def _label_map(view: View, labels: dict[int, int]) -> np.ndarray:
    colours = label_colours([labels[leaf] for leaf in view.leaves])
    return np.vstack([PRIVATE_COLOUR, colours]).astype(np.uint8)[view.regions]


def draw_patches(
    views: Sequence[View],
    trees: Sequence[list[Node]],
    levels: Sequence[int],
    tone: Tone,
    largest_error: float,
) -> Figure:
    columns = len(levels) + (1 if views[0].original is None else 3)
    figure = plt.figure(figsize=(1.9 * columns + 0.2, 2.05 * len(views)), layout="constrained")
    for view, nodes, row in zip(
        views, trees, figure.subplots(len(views), columns, squeeze=False), strict=True
    ):
        row[0].set_ylabel(f"patch {view.patch}", fontsize=8)
        cells = iter(row)
        if view.original is not None:
            _show(next(cells), tone(view.original), "original")
        _show(next(cells), tone(view.decoded), "decoding")
        if view.error is not None:
            title = f"error (mse {brief(view.facts['mse'])})"
            _show(next(cells), view.error, title, cmap="magma", vmax=largest_error)
        for level, axes in zip(levels, cells, strict=True):
            labels = labels_at(nodes, level)
            count = len(set(labels.values()))
            title = f"level {level}: {counted(count, 'label')}" if level else counted(count, "fragment")
            _show(axes, _label_map(view, labels), title)
    return figure


def _lay_out(nodes: list[Node]) -> tuple[np.ndarray, np.ndarray, list[set[int]]]:
    """Return each node's column, row and leaves. Trees stand side by side, largest first, and wrap."""
    leaves = [{node.symbol} if node.kind == 0 else set() for node in nodes]
    x, y = np.cumsum([node.kind == 0 for node in nodes]) - 1.0, np.zeros(len(nodes))
    children: list[list[int]] = [[] for _ in nodes]
    for i, node in reversed(list(enumerate(nodes))):
        if children[i]:
            x[i], y[i] = (x[children[i][0]] + x[children[i][-1]]) / 2, 1 + y[children[i]].max()
        if node.parent >= 0:
            children[node.parent].append(i)
            leaves[node.parent] |= leaves[i]
    roots = [i for i, node in enumerate(nodes) if node.parent < 0]
    spans = sorted(map(slice, roots, [*roots[1:], len(nodes)]), key=lambda span: -y[span.start])
    width, column, floor = max(_FOREST_COLUMNS, *map(len, leaves)), math.inf, 0.0
    for span in spans:
        if column + len(leaves[span.start]) > width:
            column, floor = 0, floor - y[span.start] - 1
        x[span] += column - x[span].min()
        y[span] += floor
        column += len(leaves[span.start])
    return x, y, leaves


def draw_forest(view: View, nodes: list[Node], tone: Tone) -> Figure:
    title, shown = f"Syntax forest of patch {view.patch}", tone(view.pixels)
    if not nodes:
        return draw_grid([shown], ["all its pixels are private"], title, inches=2)
    x, y, leaves = _lay_out(nodes)
    y, half = 1.35 * y, 0.46 * np.array(shown.shape[1::-1]) / max(shown.shape[:2])
    size = np.array([np.ptp(x) + 1.2, np.ptp(y) + 1.4])
    figure = plt.figure(
        figsize=np.maximum(2.5, size * min(0.8, _WIDEST_INCHES / size.max())), layout="constrained"
    )
    axes = figure.add_subplot()
    for i, node in enumerate(nodes):
        extent = x[i] - half[0], x[i] + half[0], y[i] - half[1], y[i] + half[1]
        _show(axes, _veiled(shown, mask(view, leaves[i])), extent=extent, zorder=2)
        if node.kind:
            badge = {"boxstyle": "round,pad=0.2", "color": "0.15"}
            axes.text(
                extent[1], extent[3], str(node.level), size=7, color="w", ha="right", va="top", bbox=badge
            )
        if (up := node.parent) >= 0:
            axes.plot(
                x[[up, up, i, i]], [y[up], y[up] - 0.67, y[up] - 0.67, y[i]], color="0.4", lw=1, zorder=1
            )
    axes.set(xlim=(x.min() - 0.6, x.max() + 0.6), ylim=(y.min() - 0.6, y.max() + 0.6))
    figure.suptitle(title)
    return figure


def _draw_source(
    axes: Any, results: Results, image: SourceImage, found: list[tuple[View, np.ndarray]], tone: Tone
) -> None:
    pixels, reason = read_backdrop(results, image, tone, 1200)
    title = _name(image) + (f" (not drawn, as {reason})" if reason else "")
    backdrop = np.full((1, 1), 225) if pixels is None else pixels
    _show(axes, backdrop, title, extent=(0, image.width, image.height, 0))
    height, width = results.patch_shape[:2]
    for view, region in found:
        top, left = view.facts["top"], view.facts["left"]
        axes.imshow(
            region[..., None] * np.array([*_MARK, 0.6]), extent=(left, left + width, top + height, top)
        )
        axes.add_patch(Rectangle((left, top), width, height, fill=False, color=_MARK, linewidth=0.8))
    axes.set(xlim=(0, image.width), ylim=(image.height, 0))


def draw_label(
    results: Results, views: Sequence[View], masks: Sequence[np.ndarray], tone: Tone, title: str
) -> Figure:
    by_image: dict[SourceImage, list[tuple[View, np.ndarray]]] = {}
    for image, view, region in zip(_images(results, views), views, masks, strict=False):
        if not is_whole(results, image):
            by_image.setdefault(image, []).append((view, region))
    images = sorted(by_image, key=lambda image: -len(by_image[image]))[:_MOST_SOURCES]
    heights = [1.55 * math.ceil(len(views) / 8), *([3.0] if images else [])]
    figure = plt.figure(figsize=(11, sum(heights) + 0.4), layout="constrained")
    parts = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]
    pictures = [_veiled(tone(view.pixels), region) for view, region in zip(views, masks, strict=True)]
    _fill_grid(parts[0], pictures, [f"patch {view.patch}" for view in views], min(8, len(views)))
    for place, image in enumerate(images, 1):
        _draw_source(parts[1].add_subplot(1, len(images), place), results, image, by_image[image], tone)
    figure.suptitle(
        title + f"; {len(images)} of their {len(by_image)} images" * (len(by_image) > len(images))
    )
    return figure
