"""Building a network once in each process, and running it in the calling thread alone."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import timm
import torch
from threadpoolctl import ThreadpoolController
from torch.nn import functional

from distfrag._encoders.networks.weights import Weights
from distfrag._runtime.cards import own_card, working
from distfrag._runtime.errors import InputError
from distfrag._runtime.kernels.jit import target_has

# Every batch has one shape, so an image's bits do not depend on its company. A core gains nothing from more.
_BATCH = {"cpu": 1, "cuda": 32}
_BLOCK_DEPTHS = 2 / 3, 5 / 6, 1  # Of a transformer, whose blocks all have one resolution.
_STAGE_STRIDES = 8, 16  # Of a network of stages. Later ones are too coarse, and too bound to their classes.
# On a processor two plain products in bfloat16 beat torch's fused attention, but hold a value for each pair.
_PLAIN_ATTENTION_SIDE = 448
_PREPROCESSING = "input_size", "fixed_input_size", "mean", "std", "num_classes", "first_conv", "classifier"

_building = threading.Lock()
_openmp = ThreadpoolController().select(user_api="openmp")


@contextlib.contextmanager
def _in_this_thread() -> Iterator[None]:
    """OpenMP's limit belongs to the calling thread, so the rest of the program keeps its own."""
    torch.get_num_threads()  # torch sets that limit in a thread's first call, which would undo ours.
    with _openmp.limit(limits=1), torch.inference_mode():
        yield


def processor_has_bfloat16() -> bool:
    """Where torch is held to older instructions, bfloat16 is far slower than float32."""
    return target_has("avx512bf16") and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _create(weights: Weights, side: int) -> Any:
    config = weights.described
    known = {name: value for name, value in config["pretrained_cfg"].items() if name in _PREPROCESSING}
    arguments = {**config["model_args"], "num_classes": 0}
    if known.get("fixed_input_size") or "img_size" in arguments:
        arguments["img_size"] = side
    # The architecture's own function, and not `create_model`, which would follow other paths in the config.
    create = timm.models.model_entrypoint(config["architecture"])
    arguments |= {
        "pretrained_cfg": {**known, "file": str(weights.checked_path())},
        "pretrained_cfg_overlay": None,
    }
    with torch.random.fork_rng(devices=[]):  # It draws weights before it loads ours.
        return create(**arguments | {"pretrained": True}).eval()


class Runner:
    """A network on its device. It takes normalised views (n, y, x, 3) of one side."""

    def __init__(self, weights: Weights, side: int, device: torch.device) -> None:
        has_bfloat16 = torch.cuda.is_bf16_supported() if device.type == "cuda" else processor_has_bfloat16()
        self._device, self._dtype = device, torch.bfloat16 if has_bfloat16 else torch.float32
        self._name, self._side = weights.name, side
        with self._refusing("be built"):
            self._module = _create(weights, side).to(device, self._dtype, memory_format=torch.channels_last)
        if has_bfloat16 and device.type == "cpu" and side <= _PLAIN_ATTENTION_SIDE:
            for part in self._module.modules():
                if hasattr(part, "fused_attn"):
                    part.fused_attn = False

    @contextlib.contextmanager
    def _refusing(self, what: str) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # Each architecture fails in its own way.
            reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            raise InputError(
                f"{self._name} cannot {what} at {self._side} pixels by timm {timm.__version__} ({reason}); "
                "try another `size` or `encoder`"
            ) from None

    def _run(self, forward: Callable[[torch.Tensor], torch.Tensor], views: np.ndarray) -> np.ndarray:
        results, size = [], _BATCH[self._device.type]
        with _in_this_thread(), working() if self._device.type == "cuda" else contextlib.nullcontext():
            for part in torch.from_numpy(views).split(size):
                batch = functional.pad(part.to(self._device, self._dtype), (0,) * 7 + (size - len(part),))
                results.append(forward(batch.permute(0, 3, 1, 2))[: len(part)].float().cpu().numpy())
        return np.concatenate(results)

    def vectors(self, views: np.ndarray) -> np.ndarray:
        """Return what the network pools for its classifier."""
        return self._run(self._module, views)

    def grids(self, views: np.ndarray) -> np.ndarray:
        """Return (n, row, column, value): the vectors of a few layers, each of unit length, side by side."""
        return self._run(self._joined_layers, views)

    def _joined_layers(self, batch: torch.Tensor) -> torch.Tensor:
        strides = [each["reduction"] for each in self._module.feature_info]
        if is_flat := len(set(strides)) == 1:
            chosen = [round(depth * len(strides)) - 1 for depth in _BLOCK_DEPTHS]
        else:
            chosen = [int(np.searchsorted(strides, stride, "right")) - 1 for stride in _STAGE_STRIDES]
        layers = self._module.forward_intermediates(
            batch, indices=sorted(set(chosen)), norm=True, stop_early=True, intermediates_only=True
        )
        layers = [layer.float() for layer in layers]
        if not is_flat:  # A stage sees little around each place, so neighbours are pooled, as in PatchCore.
            pooled = (functional.avg_pool2d(each, 3, 1, 1, count_include_pad=False) for each in layers)
            layers = [functional.interpolate(each, layers[0].shape[2:], mode="bilinear") for each in pooled]
        return torch.cat([functional.normalize(each.permute(0, 2, 3, 1), dim=3) for each in layers], dim=3)

    def _trial(self, run: Callable[[np.ndarray], np.ndarray], what: str) -> tuple[int, ...]:
        with self._refusing(what):
            return run(np.zeros((1, self._side, self._side, 3), np.float32)).shape[1:]

    @functools.cached_property
    def n_values(self) -> int:
        return self._trial(self.vectors, "run")[0]

    @functools.cached_property
    def grid_shape(self) -> tuple[int, ...]:
        return self._trial(self.grids, "give a grid")


_kept = functools.lru_cache(2)(Runner)


def runner(weights: Weights, side: int, *, on_card: bool) -> Runner:
    with _building:
        return _kept(weights, side, own_card() if on_card else torch.device("cpu"))
