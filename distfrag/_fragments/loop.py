"""The fragmentation merge loop of Appert 2020."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distfrag._kernels.jit import kernel


@dataclass(frozen=True)
class Merged:
    """What the merge loop found. Empty fragments are dropped and the other k are renumbered in order.

    Attributes
    ----------
    merges : int64 (m, 2)
        The merged pairs, by their numbers before the renumbering.
    lengths : float64 (m,)
        The length of the sample's code after each merge. The last one is `code_length`.
    support_offsets : int64 (k + 1,)
    support_pixels : int32 (entries,)
        Fragment j covers ``support_pixels[support_offsets[j] : support_offsets[j + 1]]``, in rising order.
    contents : (entries, channels)
        The value at each of those pixels: of the sample's type for integers, float64 for floats.
    weights : int64 (k,)
        How many patches of the sample use each fragment.
    label_offsets : int64 (n + 1,)
    labels : int32
        Patch i is made of ``labels[label_offsets[i] : label_offsets[i + 1]]``, in rising order.
    code_length : float
        In symbols. It is a whole number if the support weight is.
    distortion : float
        The sample's mean squared error per value.
    """

    merges: np.ndarray
    lengths: np.ndarray
    support_offsets: np.ndarray
    support_pixels: np.ndarray
    contents: np.ndarray
    weights: np.ndarray
    label_offsets: np.ndarray
    labels: np.ndarray
    code_length: float
    distortion: float


def loop_bytes(shape: tuple[int, int, int], dtype: Any, *, max_merges: int | None = None) -> int:
    """Return the memory that the loop needs, beside the sample, for (n, pixels, channels) values."""
    n, pixels, channels = shape
    return n * pixels * (8 + 16 * channels)


@kernel
def _visit(owner, total, squares, live, weight, a, b, new, limit, whole):  # type: ignore[no-untyped-def]
    counts = np.zeros(new, np.int64)
    for s in range(len(live)):
        mine = np.nonzero(owner[s, : live[s]] == a)[0]
        if not len(mine):
            continue
        i = mine[0]
        for j in range(live[s]):
            other = owner[s, j]
            if other == a or (b >= 0 and other != b):
                continue
            w, error = weight[a] + weight[other], 0.0
            for c in range(total.shape[2]):
                t = total[s, i, c] + total[s, j, c]
                content = np.floor(t / w + 0.5) if whole else t / w
                error += squares[s, i, c] + squares[s, j, c] - 2 * content * t + w * content * content
            if error <= limit * w * total.shape[2]:
                counts[other] += 1
                if b >= 0:
                    live[s] -= 1
                    total[s, i] += total[s, j]
                    squares[s, i] += squares[s, j]
                    owner[s, i] = new
                    owner[s, j] = owner[s, live[s]]
                    total[s, j], squares[s, j] = total[s, live[s]], squares[s, live[s]]
                    break
    return counts


def merge_patches(
    sample: np.ndarray,
    alpha: float,
    *,
    support_weight: float | None = None,
    pairing: str = "pivot",
    max_merges: int | None = None,
    shard: bool | None = None,
    store: Any = None,
) -> Merged:
    """Fragment a sample of shape (n, pixels, channels)."""
    n, d, c = sample.shape
    beta = 1.0 + c if support_weight is None else support_weight
    whole = sample.dtype.kind != "f"
    total = np.array(sample.transpose(1, 0, 2), np.float64, order="C")
    squares, live = total**2, np.full(d, n)
    owner = np.tile(np.arange(n, dtype=np.int32), (d, 1))
    weight, size, retired = np.ones(n, np.int64), np.full(n, d), np.zeros(n, bool)
    members, merges, lengths = [[i] for i in range(n)], [], []

    def visit(a: int, b: int) -> np.ndarray:
        return _visit(owner, total, squares, live, weight, a, b, len(weight), float(alpha), whole)

    def length() -> float:
        return float((weight + beta * size + 2)[size > 0].sum() + n)

    while max_merges is None or len(merges) < max_merges:
        if pairing == "pivot":
            worth = np.where(retired, 0, beta * size - weight)
            if worth.max() <= 2:
                break
            pivots = [int(worth.argmax())]
        else:
            pivots = list(range(len(weight)))
        gains = np.array([beta * visit(a, -1) - weight[a] - weight - 2 for a in pivots])
        row, b = divmod(int(gains.argmax()), len(weight))
        a = pivots[row]
        if gains[row, b] <= 0:
            if pairing != "pivot":
                break
            retired[a] = True
            continue
        moved = visit(a, b)[b]
        size[[a, b]] -= moved
        weight, size = np.append(weight, weight[a] + weight[b]), np.append(size, moved)
        retired = np.append(retired, False)
        members.append(members[a] + members[b])
        merges.append((a, b))
        lengths.append(length())
    kept = np.flatnonzero(size)
    pixels, slots = np.nonzero(np.arange(n) < live[:, None])
    order = np.argsort(owner[pixels, slots], kind="stable")
    pixels, slots = pixels[order], slots[order]
    t, w = total[pixels, slots], weight[owner[pixels, slots]][:, None]
    contents = np.floor(t / w + 0.5) if whole else t / w
    error = (squares[pixels, slots] - 2 * contents * t + w * contents**2).sum()
    patches = np.concatenate([members[j] for j in kept])
    labels = np.repeat(np.arange(len(kept), dtype=np.int32), weight[kept])
    return Merged(
        np.array(merges, np.int64).reshape(-1, 2),
        np.array(lengths),
        np.append(0, np.cumsum(size[kept])),
        pixels.astype(np.int32),
        contents.astype(sample.dtype) if whole else contents,
        weight[kept],
        np.append(0, np.cumsum(np.bincount(patches))),
        labels[np.argsort(patches, kind="stable")],
        length(),
        max(float(error), 0.0) / sample.size,
    )
