"""Drawing curves, coded patches and their trees."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from distfrag._methods.fragments.view import PRIVATE_COLOUR
from distfrag._methods.fragments.view_patches import CodedPatch, Node, labels_at
from distfrag._views.report.backdrops import Backdrops
from distfrag._views.report.chosen_rows import ChosenRow
from distfrag._views.report.display import Tone, label_colours
from distfrag._views.report.view import Curve
from distfrag._views.report.wording import brief, counted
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


def images_of(backdrops: Backdrops, chosen: Sequence[ChosenRow | CodedPatch]) -> list[int]:
    files, pages = np.array([(patch.facts["source"], patch.facts["page"]) for patch in chosen], np.int64).T
    return list(backdrops.sources.numbers(files, pages).tolist())


def mask(patch: CodedPatch, leaves: Collection[int]) -> np.ndarray:
    return np.array([False, *(leaf in leaves for leaf in patch.leaves)])[patch.regions]


def _faded(shown: np.ndarray, region: np.ndarray) -> np.ndarray:
    colour = np.atleast_3d(shown)
    faded = _OUTSIDE_STRENGTH * _OUTSIDE + (1 - _OUTSIDE_STRENGTH) * colour
    return np.where(region[..., None], colour, faded).round().astype(np.uint8)


def _label_map(patch: CodedPatch, labels: dict[int, int]) -> np.ndarray:
    colours = label_colours([labels[leaf] for leaf in patch.leaves])
    return np.vstack([PRIVATE_COLOUR, colours]).astype(np.uint8)[patch.regions]


def draw_patches(
    chosen: Sequence[CodedPatch],
    trees: Sequence[list[Node]],
    levels: Sequence[int],
    tone: Tone,
    largest_error: float,
) -> Figure:
    columns = len(levels) + (1 if chosen[0].error is None else 3)
    figure = plt.figure(figsize=(1.9 * columns + 0.2, 2.05 * len(chosen)), layout="constrained")
    for patch, nodes, row in zip(
        chosen, trees, figure.subplots(len(chosen), columns, squeeze=False), strict=True
    ):
        row[0].set_ylabel(f"patch {patch.number}", fontsize=8)
        cells = iter(row)
        if patch.error is not None:
            show(next(cells), tone(patch.pixels), "original")
        show(next(cells), tone(patch.decoded), "decoding")
        if patch.error is not None:
            title = f"error (mse {brief(patch.facts['mse'])})"
            show(next(cells), patch.error, title, cmap="magma", vmax=largest_error)
        for level, axes in zip(levels, cells, strict=True):
            labels = labels_at(nodes, level)
            count = len(set(labels.values()))
            title = f"level {level}: {counted(count, 'label')}" if level else counted(count, "fragment")
            show(axes, _label_map(patch, labels), title)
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


def draw_forest(patch: CodedPatch, nodes: list[Node], tone: Tone) -> Figure:
    title, shown = f"Syntax forest of patch {patch.number}", tone(patch.pixels)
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
        region = mask(patch, leaves[i])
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


def _mark_regions(axes: Axes, found: list[tuple[CodedPatch, np.ndarray]], shape: Sequence[int]) -> None:
    height, width = shape[:2]
    for patch, region in found:
        top, left = patch.facts["top"], patch.facts["left"]
        axes.imshow(
            region[..., None] * np.array([*MARK, 0.6]), extent=(left, left + width, top + height, top)
        )
        axes.add_patch(Rectangle((left, top), width, height, fill=False, color=MARK, linewidth=0.8))


def draw_label(
    found: Sequence[tuple[CodedPatch, np.ndarray]],
    backdrops: Backdrops | None,
    shape: Sequence[int],
    tone: Tone,
    title: str,
) -> Figure:
    """Draw a region of each of some patches of this shape, and where they lie in their images."""
    chosen, by_image = [patch for patch, _ in found], defaultdict(list)
    if backdrops is not None and "top" in chosen[0].facts:
        for image, pair in zip(images_of(backdrops, chosen), found, strict=True):
            if (frame := backdrops.whole(image)).shape != tuple(shape[:2]):
                by_image[frame.within(_SOURCE_SIDE)].append(pair)
    frames = sorted(by_image, key=lambda frame: -len(by_image[frame]))[:_MOST_SOURCES]
    if len(by_image) > len(frames):
        title += f"; {len(frames)} of their {len(by_image)} images"
    figure, parts = stacked(title, 11, [1.55 * math.ceil(len(chosen) / 8), *([3.0] if frames else [])])
    pictures = [_faded(tone(patch.pixels), region) for patch, region in found]
    all_axes = fill_grid(
        parts[0], pictures, [f"patch {patch.number}" for patch in chosen], min(8, len(chosen))
    )
    for axes, (_, region) in zip(all_axes, found, strict=True):
        outline(axes, edges_of(region) - 0.5)
    if backdrops is not None and frames:
        show_frames(all_axes := grid_axes(parts[1], len(frames), len(frames)), backdrops, frames)
        for axes, frame in zip(all_axes, frames, strict=True):
            _mark_regions(axes, by_image[frame], shape)
    return figure
