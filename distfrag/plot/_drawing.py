"""Drawing curves, coded patches and their trees."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from distfrag._views.report.backdrops import Backdrops
from distfrag._views.report.chosen_rows import Node, View, labels_at
from distfrag._views.report.display import PRIVATE_COLOUR, Tone, label_colours
from distfrag._views.report.summary import Curve, brief, counted
from distfrag.plot._axes import (
    MARK,
    draw_grid,
    edges_of,
    fill_grid,
    grid_axes,
    outline,
    show,
    show_frames,
    stacked,
)

_OUTSIDE, _OUTSIDE_STRENGTH = np.array([128, 132, 142]), 0.55
_MOST_SOURCES, _SOURCE_SIDE, _FOREST_COLUMNS, _WIDEST_INCHES = 3, 1200, 16, 60


def draw_curves(curves: Sequence[Curve]) -> Figure:
    figure = plt.figure(figsize=(4 * len(curves), 2.8), layout="constrained")
    for axes, curve in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves, strict=True):
        axes.plot(curve.x, curve.y, marker="o", markersize=4, markevery=[-1])
        axes.set(title=curve.title, xlabel=curve.x_label)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def images_of(backdrops: Backdrops, views: Sequence[View]) -> list[int]:
    files, pages = np.array([(view.facts["source"], view.facts["page"]) for view in views], np.int64).T
    return list(backdrops.sources.numbers(files, pages).tolist())


def mask(view: View, leaves: Collection[int]) -> np.ndarray:
    return np.array([False, *(leaf in leaves for leaf in view.leaves)])[view.regions]


def _faded(shown: np.ndarray, region: np.ndarray) -> np.ndarray:
    colour = np.atleast_3d(shown)
    faded = _OUTSIDE_STRENGTH * _OUTSIDE + (1 - _OUTSIDE_STRENGTH) * colour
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
            show(next(cells), tone(view.original), "original")
        show(next(cells), tone(view.decoded), "decoding")
        if view.error is not None:
            title = f"error (mse {brief(view.facts['mse'])})"
            show(next(cells), view.error, title, cmap="magma", vmax=largest_error)
        for level, axes in zip(levels, cells, strict=True):
            labels = labels_at(nodes, level)
            count = len(set(labels.values()))
            title = f"level {level}: {counted(count, 'label')}" if level else counted(count, "fragment")
            show(axes, _label_map(view, labels), title)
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
        region = mask(view, leaves[i])
        show(axes, _faded(shown, region), extent=extent, zorder=2, aspect="equal")
        outline(axes, edges_of(region) / region.shape[::-1] * 2 * half * (1, -1) + extent[::3], width=0.5)
        if node.kind:
            badge = {"boxstyle": "round,pad=0.2", "color": "0.15"}
            axes.text(
                extent[1],
                extent[3],
                str(node.level),
                size=7,
                color="w",
                ha="right",
                va="top",
                bbox=badge,
                zorder=4,
            )
        if (up := node.parent) >= 0:
            axes.plot(
                x[[up, up, i, i]], [y[up], y[up] - 0.67, y[up] - 0.67, y[i]], color="0.4", lw=1, zorder=1
            )
    axes.set(xlim=(x.min() - 0.6, x.max() + 0.6), ylim=(y.min() - 0.6, y.max() + 0.6))
    figure.suptitle(title)
    return figure


def _mark_regions(axes: Any, found: list[tuple[View, np.ndarray]], shape: Sequence[int]) -> None:
    height, width = shape[:2]
    for view, region in found:
        top, left = view.facts["top"], view.facts["left"]
        axes.imshow(
            region[..., None] * np.array([*MARK, 0.6]), extent=(left, left + width, top + height, top)
        )
        axes.add_patch(Rectangle((left, top), width, height, fill=False, color=MARK, linewidth=0.8))


def draw_label(
    found: Sequence[tuple[View, np.ndarray]],
    backdrops: Backdrops | None,
    shape: Sequence[int],
    tone: Tone,
    title: str,
) -> Figure:
    """Draw a region of each of some patches of this shape, and where they lie in their images."""
    views, by_image = [view for view, _ in found], defaultdict(list)
    if backdrops is not None and "top" in views[0].facts:
        for image, pair in zip(images_of(backdrops, views), found, strict=True):
            if (frame := backdrops.whole(image)).shape != tuple(shape[:2]):
                by_image[frame.within(_SOURCE_SIDE)].append(pair)
    frames = sorted(by_image, key=lambda frame: -len(by_image[frame]))[:_MOST_SOURCES]
    if len(by_image) > len(frames):
        title += f"; {len(frames)} of their {len(by_image)} images"
    figure, parts = stacked(title, 11, [1.55 * math.ceil(len(views) / 8), *([3.0] if frames else [])])
    pictures = [_faded(tone(view.pixels), region) for view, region in found]
    all_axes = fill_grid(parts[0], pictures, [f"patch {view.patch}" for view in views], min(8, len(views)))
    for axes, (_, region) in zip(all_axes, found, strict=True):
        outline(axes, edges_of(region) - 0.5)
    if backdrops is not None and frames:
        show_frames(all_axes := grid_axes(parts[1], len(frames), len(frames)), backdrops, frames)
        for axes, frame in zip(all_axes, frames, strict=True):
            _mark_regions(axes, by_image[frame], shape)
    return figure
