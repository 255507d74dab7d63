"""Pictures, grids of them and outlines, on matplotlib's axes."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure, FigureBase, SubFigure

from distfrag._views.report.backdrops import Backdrop, Backdrops
from distfrag._views.report.frames import Frame

MARK = (1.0, 0.48, 0.1)
PAPER = (138, 147, 165)


def show(axes: Axes, pixels: np.ndarray, title: str = "", **options: Any) -> None:
    axes.set(xticks=[], yticks=[], frame_on=False)
    axes.set_title(title, fontsize=8, parse_math=False)  # A file name may hold dollar signs.
    aspect = "auto" if len(pixels) == 1 < pixels.shape[1] else "equal"  # A vector is a band of stripes.
    axes.imshow(pixels, **{"cmap": "gray", "vmin": 0, "vmax": 255, "aspect": aspect, **options})


def extent_of(frame: Frame) -> tuple[int, int, int, int]:
    return frame.left, frame.left + frame.width, frame.top + frame.height, frame.top


def show_frame(axes: Axes, frame: Frame, backdrop: Backdrop, title: str = "") -> None:
    """Draw part of an image, with the image's pixels as the axes' units."""
    pixels, reason = backdrop
    title = f"{title}\n(not drawn, as {reason})" if reason else title
    show(axes, np.full((1, 1), 225) if pixels is None else pixels, title, extent=extent_of(frame))
    axes.set(xlim=extent_of(frame)[:2], ylim=extent_of(frame)[2:])


def show_frames(all_axes: Sequence[Axes], backdrops: Backdrops, frames: Sequence[Frame]) -> None:
    """Draw frames under the names of their images."""
    origins = backdrops.origins([frame.image for frame in frames])
    for axes, frame, backdrop, origin in zip(all_axes, frames, backdrops.read(frames), origins, strict=True):
        show_frame(axes, frame, backdrop, origin.short_name)


def edges_of(region: np.ndarray) -> np.ndarray:
    """Return the sides that part a region's pixels from the others, as (side, end, (x, y))."""
    padded, sides = np.pad(region, 1), []
    for is_edge, along in ((padded[1:, 1:-1] != padded[:-1, 1:-1], (1, 0)), (np.diff(padded[1:-1]), (0, 1))):
        starts = np.argwhere(is_edge)[:, ::-1]
        sides.append(np.stack([starts, starts + along], axis=1))
    return np.concatenate(sides).astype(float)


def outline(axes: Axes, edges: np.ndarray, width: float = 1.0) -> None:
    """Draw a bright line on a dark one, which shows on any picture."""
    for line_colour, line_width in (("black", width + 0.8), (MARK, width)):
        lines = LineCollection(list(edges), colors=[line_colour], linewidths=line_width, zorder=3)
        lines.set_capstyle("projecting")
        axes.add_collection(lines, autolim=False)


def grid_axes(figure: FigureBase, count: int, columns: int) -> list[Axes]:
    return [figure.add_subplot(math.ceil(count / columns), columns, place + 1) for place in range(count)]


def fill_grid(
    figure: FigureBase, pictures: Sequence[np.ndarray], titles: Sequence[str], columns: int
) -> list[Axes]:
    all_axes = grid_axes(figure, len(pictures), columns)
    for axes, picture, title in zip(all_axes, pictures, titles, strict=True):
        show(axes, picture, title)
    return all_axes


def draw_grid(
    pictures: Sequence[np.ndarray], titles: Sequence[str], title: str, *, inches: float, columns: int = 0
) -> Figure:
    columns = min(len(pictures), columns or math.ceil(math.sqrt(2 * len(pictures))))
    row_inches = inches + 0.16 * (1 + titles[0].count("\n"))
    size = max(4.5, columns * inches), math.ceil(len(pictures) / columns) * row_inches + 0.4
    figure = plt.figure(figsize=size, layout="constrained")
    fill_grid(figure, pictures, titles, columns)
    figure.suptitle(title)
    return figure


def stacked(title: str, width: float, heights: Sequence[float]) -> tuple[Figure, list[SubFigure]]:
    """Return a figure and its parts, one above the other, with these sizes in inches."""
    figure = plt.figure(figsize=(width, sum(heights) + 0.4), layout="constrained")
    figure.suptitle(title)
    return figure, list(figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0])
