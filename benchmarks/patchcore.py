"""PatchCore's recipe (Roth and others 2022), written plainly, to run beside `NoveltyDetector`.

Layers 2 and 3 of ResNet-18 at 256 pixels, pooled over 3x3; a greedy coreset of 1% of the normal vectors,
the smallest of the paper's shares; and as an image's score, its greatest distance from that coreset.
"""

from collections.abc import Sequence

import numpy as np
import timm
import torch
from PIL import Image
from torch.nn import functional

_SIDE, _SHARE, _PROJECTED = 256, 0.01, 128


def _vectors(network: torch.nn.Module, image: np.ndarray) -> torch.Tensor:
    pixels = np.asarray(Image.fromarray(image).convert("RGB").resize((_SIDE, _SIDE), Image.BILINEAR)) / 255
    pixels = (pixels - network.pretrained_cfg["mean"]) / network.pretrained_cfg["std"]
    batch = torch.from_numpy(pixels).float().permute(2, 0, 1)[None]
    fine, coarse = (functional.avg_pool2d(layer, 3, 1, 1) for layer in network(batch))
    return (
        torch.cat([fine, functional.interpolate(coarse, fine.shape[2:], mode="bilinear")], 1)[0].flatten(1).T
    )


def _coreset(vectors: torch.Tensor) -> torch.Tensor:
    projected = vectors @ torch.randn(
        vectors.shape[1], _PROJECTED, generator=torch.Generator().manual_seed(0)
    )
    squares, chosen = projected.square().sum(1), [0]
    least = torch.full_like(squares, torch.inf)
    while len(chosen) < _SHARE * len(vectors):
        least = torch.minimum(least, squares - 2 * (projected @ projected[chosen[-1]]) + squares[chosen[-1]])
        chosen.append(int(least.argmax()))
    return vectors[chosen]


@torch.inference_mode()
def scores(normal: Sequence[np.ndarray], images: Sequence[np.ndarray]) -> np.ndarray:
    network = timm.create_model(
        "resnet18.a1_in1k", pretrained=True, features_only=True, out_indices=(2, 3)
    ).eval()
    bank = _coreset(torch.cat([_vectors(network, image) for image in normal]))
    return np.array([torch.cdist(_vectors(network, image), bank).min(1).values.max() for image in images])
