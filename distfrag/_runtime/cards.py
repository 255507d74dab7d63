"""The graphics card of this process. torch is an extra, and is imported only when a card is asked for."""

import importlib.util
import os
import re
import sys
import threading
from typing import TYPE_CHECKING

import numpy as np

from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import current_limits, has_workers

if TYPE_CHECKING:
    import torch

_HOST_BYTES = 1_500_000_000  # Set aside in a plan for torch, Triton and the card's driver.
BATCH_VALUES = 1 << 25  # Of the rows that a card takes at once.
WORKING_BYTES = 3 << 30  # Of a card: what is left free for the work in hand.

card_lock = threading.Lock()  # Threads take turns at the card, so that only one needs its working memory.


def wants_card() -> bool:
    return current_limits().device == "cuda"


def has_card() -> bool:
    import torch

    return _is_interpreted() or torch.cuda.is_available()


def _is_interpreted() -> bool:
    """Whether Triton's interpreter stands in for a card, with tensors in ordinary memory, as in the tests."""
    return os.environ.get("TRITON_INTERPRET") == "1"


def host_bytes(itemsize: int) -> int:
    """Return what a task needs on the host for a card, if one is wanted: a batch as it is read and pinned.

    A plan that asks is refused if the card cannot be had.
    """
    if not wants_card():
        return 0
    require_card()
    return _HOST_BYTES + 3 * BATCH_VALUES * itemsize


def require_card() -> None:
    """Refuse `device="cuda"` where it cannot work. The driver of a cluster need not have a card itself."""
    if missing := [name for name in ("torch", "triton") if importlib.util.find_spec(name) is None]:
        raise InputError(f"`device='cuda'` needs {' and '.join(missing)}; install the extra 'gpu'")
    if current_limits().local_workers or not has_workers():
        own_card()


def own_card() -> "torch.device":
    """Return this process's card. Dask numbers the workers of a node in their names, and each takes one."""
    import torch

    if not has_card():
        raise InputError(
            f"`device='cuda'` needs a card, but torch {torch.__version__} finds none on {os.uname().nodename}"
        )
    if _is_interpreted():
        return torch.device("cpu")
    state = getattr(sys.modules.get("distributed.worker"), "thread_state", None)
    worker = getattr(state, "execution_state", {}).get("worker")
    number = re.search(r"\d*$", str(getattr(worker, "name", "")))
    card = torch.device("cuda", int((number and number[0]) or 0) % torch.cuda.device_count())
    torch.cuda.set_device(card)  # Triton launches on the thread's current card.
    return card


def upload(values: np.ndarray, card: "torch.device") -> "torch.Tensor":
    """Copy an array to the card through pinned memory, which is several times as fast."""
    import torch

    like = torch.from_numpy(np.empty(0, values.dtype))
    staged = torch.empty(values.shape, dtype=like.dtype, pin_memory=card.type == "cuda")
    np.copyto(staged.numpy(), values)
    return staged.to(card, non_blocking=True)


def has_room(card: "torch.device") -> bool:
    """Say whether what a card holds now may stay, and still leave it room to work."""
    import torch

    if card.type == "cpu":
        return True
    unused = torch.cuda.memory_reserved(card) - torch.cuda.memory_allocated(card)
    return bool(torch.cuda.mem_get_info(card)[0] + unused >= WORKING_BYTES)
