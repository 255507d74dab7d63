"""The one Triton kernel: half-precision products, of which each row keeps only its best two."""

import torch
import triton
import triton.language as tl

_ROWS, _CENTERS, _VALUES = 128, 256, 64  # A tile, as was quickest on an H100.
_SMALL_CARD = 200_000  # Bytes of shared memory. With fewer, a tile takes half the centres.


@triton.jit
def _lead(
    rows: tl.tensor,
    centers: tl.tensor,
    halves: tl.tensor,
    labels: tl.tensor,
    leads: tl.tensor,
    n: int,
    K: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
    VALUES: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    best, second = tl.full((ROWS,), float("inf"), tl.float32), tl.full((ROWS,), float("inf"), tl.float32)
    label = tl.zeros((ROWS,), tl.int32)
    for first in range(0, K, CENTERS):
        center = first + tl.arange(0, CENTERS)
        products = tl.zeros((ROWS, CENTERS), tl.float32)
        for offset in range(0, D, VALUES):
            value = offset + tl.arange(0, VALUES)
            of_rows = tl.load(
                rows + row[:, None] * D + value[None, :], (row[:, None] < n) & (value[None, :] < D), 0
            )
            places = center[None, :].to(tl.int64) * D + value[:, None]
            of_centers = tl.load(centers + places, (center[None, :] < K) & (value[:, None] < D), 0)
            products = tl.dot(of_rows, of_centers, products)
        scores = tl.load(halves + center, center < K, float("inf"))[None, :] - products
        least, place = tl.min(scores, 1, return_indices=True)
        others = tl.min(tl.where(tl.arange(0, CENTERS)[None, :] == place[:, None], float("inf"), scores), 1)
        second = tl.minimum(tl.minimum(second, others), tl.maximum(best, least))
        label = tl.where(least < best, first + place, label)
        best = tl.minimum(best, least)
    tl.store(labels + row, label, row < n)
    tl.store(leads + row, second - best, row < n)


def leaders(
    rows: torch.Tensor, centers: torch.Tensor, halves: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return for each float16 row the centre of least ``halves - product``, and its lead over the next."""
    (n, d), card = rows.shape, rows.device
    labels, leads = (
        torch.empty(n, dtype=torch.int32, device=card),
        torch.empty(n, dtype=torch.float32, device=card),
    )
    is_small = (
        card.type == "cuda"
        and torch.cuda.get_device_properties(card).shared_memory_per_multiprocessor < _SMALL_CARD
    )
    tile = _ROWS, _CENTERS // (1 + is_small), _VALUES
    launch = _lead[(triton.cdiv(n, _ROWS),)]
    launch(
        rows, centers, halves, labels, leads, n, len(centers), d, *tile, num_warps=8, num_stages=3 - is_small
    )
    return labels.long(), leads
