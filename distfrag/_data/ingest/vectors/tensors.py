"""The tensors of a .pt file. torch loads it as weights only, so no code in it is run."""

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from distfrag._data.files.access import Entry, Opener
from distfrag._data.files.failures import damaged, unsupported
from distfrag._data.files.formats.variables import Variable
from distfrag._data.ingest.vectors.tables import ArrayTable, Columns
from distfrag._runtime.remote import is_url

if TYPE_CHECKING:
    import torch

TORCH_BYTES = 550_000_000  # What a process needs for the library itself, if it was built for CUDA.


class _Tensor:
    """NumPy lacks bfloat16 and the floats of 8 bits, so those become float32, which holds them exactly."""

    def __init__(self, tensor: "torch.Tensor") -> None:
        self._tensor, self.shape = tensor.detach(), tuple(tensor.shape)
        self._is_widened = str(tensor.dtype).startswith(("torch.bfloat", "torch.float8"))
        self.dtype = self._as_array(tensor.new_empty(0)).dtype

    def _as_array(self, tensor: "torch.Tensor") -> np.ndarray:
        return (tensor.float() if self._is_widened else tensor).numpy()

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        return self._as_array(self._tensor[key])


def _variables(name: str, content: object) -> Iterator[Variable]:
    import torch

    if isinstance(content, torch.Tensor):
        yield Variable(name, _Tensor(content), (1, *content.shape[1:]))
    elif isinstance(content, Mapping):
        for key, value in content.items():
            yield from _variables(f"{name}/{key}".removeprefix("/"), value)
    elif name and isinstance(content, list | tuple) and all(isinstance(each, str | int) for each in content):
        is_text = any(isinstance(each, str) for each in content)
        yield Variable(name, np.array(content, object if is_text else None), (1,))


def held_bytes(entry: Entry) -> int:
    """Return 0 for a file that can be mapped. Any other is loaded whole."""
    is_on_disk = not entry.container and not is_url(entry.path)
    return 0 if is_on_disk and zipfile.is_zipfile(entry.path) else 2 * entry.size


def tensor_table(opener: Opener, entry: Entry, index: int, columns: Columns) -> ArrayTable:
    try:
        import torch
    except ImportError:
        raise unsupported("a .pt file needs torch", "install 'distfrag[networks]'") from None

    if not entry.size:
        raise damaged("the file is empty")
    held = held_bytes(entry)
    try:
        with opener.open(index) as file:
            content = torch.load(file if held else entry.path, "cpu", weights_only=True, mmap=not held)
    except pickle.UnpicklingError:
        raise unsupported(
            "it holds more than tensors, which could run code, or torch did not write it",
            "save tensors only, or a dict of them",
        ) from None
    except RuntimeError:
        raise damaged("it is truncated or damaged") from None
    if not (arrays := {each.name: each for each in _variables("", content)}):
        raise unsupported("it is no tensor, and no dict of them", "save the vectors as one, with torch.stack")
    return ArrayTable(arrays, columns, is_stream=bool(held), held_bytes=held)
