"""The usual way to group the letters of a scan: cut out its connected components, and compare them."""

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from skimage.filters import threshold_otsu

_HALF = 48  # Of the square in which a component's bitmap is laid, by its centre.
_LEAST_AREA, _SIZE_SLACK = 4, 2


class Components:
    """Both methods return each component's box and area, and its group as `motif`."""

    def __init__(self, pages: list[np.ndarray]) -> None:
        rows, self._points = [], []
        for image, page in enumerate(pages):
            labels = ndimage.label(page <= threshold_otsu(page), np.ones((3, 3)))[0]
            for label, box in enumerate(ndimage.find_objects(labels), 1):
                if len(points := np.argwhere(mask := labels[box] == label)) >= _LEAST_AREA:
                    rows.append((image, box[0].start, box[1].start, *mask.shape, len(points)))
                    self._points.append(points - points.mean(axis=0))
        self._found = pd.DataFrame(rows, columns=["image", "top", "left", "height", "width", "area"])

    def _grouped(self, names: np.ndarray) -> pd.DataFrame:
        return self._found.assign(motif=np.unique(names, return_inverse=True)[1])

    def by_bitmaps(self, least: float) -> pd.DataFrame:
        """As JBIG2 encoders do, each joins the most like of the groups' first members, or starts a group.

        Likeness is the square of the ink that two share, over the product of their inks.
        """
        squares = np.zeros((len(self._points), 2 * _HALF, 2 * _HALF), bool)
        for square, points in zip(squares, self._points, strict=True):
            square[*np.floor(points + _HALF + 0.5).astype(int).clip(0, 2 * _HALF - 1).T] = True
        bits = np.packbits(squares.reshape(len(squares), -1), axis=1).view(np.uint64)
        sizes, areas = self._found[["height", "width"]].to_numpy(), self._found.area.to_numpy()
        firsts = np.arange(len(bits))
        for number, own in enumerate(bits):
            near = np.flatnonzero(firsts[:number] == np.arange(number))
            near = near[(abs(sizes[near] - sizes[number]) <= _SIZE_SLACK).all(axis=1)]
            likeness = np.bitwise_count(bits[near] & own).sum(axis=1) ** 2 / (areas[near] * areas[number])
            if likeness.max(initial=0) >= least:
                firsts[number] = near[likeness.argmax()]
        return self._grouped(firsts)

    def by_blurs(self, farthest: float) -> pd.DataFrame:
        """Blur each by a fourteenth of the usual height, and cluster them by cosine and average linkage."""
        blur, rows = self._found.height.median() / 14, []
        for points in self._points:
            down, across = np.exp(-0.5 * np.square(points.T[..., None] / blur - np.arange(-16, 17, 1.5)))
            rows.append((down.T @ across).ravel() + 1e-9)
        rows = np.array(rows) / np.linalg.norm(rows, axis=1, keepdims=True)
        tree = hierarchy.linkage(squareform((1 - rows @ rows.T).clip(0), checks=False), "average")
        return self._grouped(hierarchy.fcluster(tree, farthest, "distance"))
