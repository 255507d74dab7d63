"""The graphics card of this process. torch is an extra, and is imported only when a card is asked for."""

import contextlib
import functools
import importlib.util
import os
import re
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import current_limits, has_workers, thread_count
from distfrag._runtime.memory import format_bytes

if TYPE_CHECKING:
    import torch

_HOST_BYTES = 2_000_000_000  # Set aside in a plan for torch, Triton and the card's driver.
WORKING_BYTES = 3 << 30  # Of a card: what is left free for the work in hand.

_working = threading.Lock()


def wants_card() -> bool:
    return current_limits().device == "cuda"


def has_card() -> bool:
    import torch

    return _is_interpreted() or torch.cuda.is_available()


def _is_interpreted() -> bool:
    """Whether Triton's interpreter stands in for a card, with tensors in ordinary memory, as in the tests."""
    return os.environ.get("TRITON_INTERPRET") == "1"


def host_bytes() -> tuple[int, int]:
    """Return what a card, if one is wanted, adds to the driver and to each task of a plan.

    A plan that asks is refused if the card cannot be had.
    """
    if not wants_card():
        return 0, 0
    require_card()
    return _HOST_BYTES, _HOST_BYTES // thread_count() if has_workers() else 0


def require_card() -> None:
    """Refuse `device="cuda"` where it cannot work. The driver of a cluster need not have a card itself."""
    if missing := [name for name in ("torch", "triton") if importlib.util.find_spec(name) is None]:
        raise InputError(f"`device='cuda'` needs {' and '.join(missing)}; install the extra 'gpu'")
    if current_limits().local_workers or not has_workers():
        own_card()


def _worker() -> Any:
    state = getattr(sys.modules.get("distributed.worker"), "thread_state", None)
    return getattr(state, "execution_state", {}).get("worker")


def own_card() -> "torch.device":
    """Return this process's card. Dask numbers the workers of a node in their names, and each takes one."""
    import torch

    if not has_card():
        raise InputError(
            f"`device='cuda'` needs a card, but torch {torch.__version__} finds none on {os.uname().nodename}"
        )
    if _is_interpreted():
        return torch.device("cpu")
    number = re.search(r"\d*$", str(getattr(_worker(), "name", "")))
    card = torch.device("cuda", int((number and number[0]) or 0) % torch.cuda.device_count())
    torch.cuda.set_device(card)  # Triton launches on the thread's current card.
    return card


@contextlib.contextmanager
def _needing_room() -> Iterator[None]:
    import torch

    try:
        yield
    except torch.OutOfMemoryError:
        free, whole = map(format_bytes, torch.cuda.mem_get_info())
        raise InputError(
            f"the card is out of memory, with {free} of its {whole} free; use a card that nothing else "
            "uses, ask for fewer clusters, or leave `device` out"
        ) from None


@contextlib.contextmanager
def working() -> Iterator[None]:
    """Take a turn at the card, so that only one thread needs its working memory."""
    own_card()
    with _working, _needing_room():
        yield


def threads_here(planned: int) -> int:
    """Return the threads of this worker or, without one, those of the plan."""
    return planned if (worker := _worker()) is None else int(worker.state.nthreads)


@functools.cache
def _upload_stream(card: "torch.device") -> "torch.cuda.Stream | None":
    import torch

    return torch.cuda.Stream(card) if card.type == "cuda" else None


class Upload:
    """A new tensor on this process's card, which any threads fill through pinned memory."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        import torch

        card, like = own_card(), torch.from_numpy(np.empty(0, dtype))
        self._stream = _upload_stream(card)  # Its copies go on beside later kernels.
        with _needing_room():
            self.tensor = torch.empty(shape, dtype=like.dtype, device=card)
        if self._stream is not None:  # Kernels that are still queued may use this memory.
            self._stream.wait_stream(torch.cuda.current_stream(card))

    @classmethod
    def of(cls, values: np.ndarray) -> "torch.Tensor":
        upload = cls(values.shape, values.dtype)
        upload.write(0, values)
        return upload.tensor

    def write(self, start: int, values: np.ndarray) -> None:
        import torch

        with torch.cuda.stream(self._stream):
            staged = torch.empty(values.shape, dtype=self.tensor.dtype, pin_memory=self.tensor.is_cuda)
            np.copyto(staged.numpy(), values)
            self.tensor[start : start + len(values)].copy_(staged)


def download(tensor: "torch.Tensor") -> np.ndarray:
    """Copy a tensor to NumPy's memory, whose large pages are touched twice as fast as torch's."""
    import torch

    values = np.empty(tensor.shape, str(tensor.dtype).removeprefix("torch."))
    torch.from_numpy(values).copy_(tensor)
    return values


def has_room(other_bytes: int) -> bool:
    """Say whether what the card holds now may stay, and still leave it so much beside room to work."""
    import torch

    if (card := own_card()).type == "cpu":
        return True
    held = torch.cuda.memory_stats_as_nested_dict(card)  # What torch has freed counts, but for splinters.
    reserved, active, splinters = (
        held[f"{name}_bytes"]["all"]["current"] for name in ("reserved", "active", "inactive_split")
    )
    free = torch.cuda.mem_get_info(card)[0] + reserved - active - splinters
    return bool(free >= WORKING_BYTES + other_bytes)
