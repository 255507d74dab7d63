"""What the name of a file says of it, and the order of names."""

import functools
import os
import re
from collections.abc import Iterable

from distfrag._runtime.errors import InputError
from distfrag._runtime.stores.folder import Location

VECTOR_SUFFIXES = frozenset({"npy", "npz", "parquet", "pq", "h5", "hdf5", "hdf", "pt", "pth"})
LIST_SUFFIXES = frozenset({"txt", "text", "lst", "list", "csv", "tsv"})
# A file with one of these suffixes is meant to be an image, so it is a bad file if it is none.
IMAGE_SUFFIXES = frozenset(
    {"png", "apng", "jpg", "jpeg", "jpe", "jfif", "webp", "bmp", "gif", "tif", "tiff", "btf", "npy", "npz"}
    | {"jp2", "j2k", "avif", "pbm", "pgm", "ppm", "pnm", "svs", "ndpi", "qptiff"}
)
# Overviews, masks and previews look like TIFF or JPEG inside, but are not the picture.
LOOKALIKE_SUFFIXES = frozenset({"ovr", "msk", "thm"})
_HIDDEN = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "#recycle"}
_HIDDEN |= {"_SUCCESS", "_metadata", "_common_metadata", "_temporary"}  # Spark's.
_DIGITS, _ESCAPE = re.compile("[0-9]+"), re.compile(r"\\x([89a-f][0-9a-f])")


def input_names(inputs: Location | Iterable[Location]) -> list[str]:
    if isinstance(inputs, str | os.PathLike):
        inputs = [inputs]
    is_array = getattr(inputs, "ndim", 1) > 1 or not isinstance(inputs, Iterable)
    names = [] if is_array else list(inputs)
    if not names or not all(isinstance(name, str | os.PathLike) for name in names):
        raise InputError("give one or more paths; an array in memory can go straight to an estimator")
    return [os.fspath(name) for name in names]


def suffix_of(base: str) -> str:
    return base.rpartition(".")[2].lower() if "." in base else ""


def is_archive(base: str) -> bool:
    return base.lower().endswith((".zip", ".tar", ".tgz", ".tbz2", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz"))


def is_hidden(base: str) -> bool:
    return base in _HIDDEN or (base.startswith(".") and base not in (".", ".."))


def absolute(path: str) -> str:
    if ".." in path.split("/"):  # abspath would cancel it against a symbolic link.
        folder, base = os.path.split(path)
        path = os.path.join(os.path.realpath(folder), base)
    return os.path.abspath(path)


def _by_value(digits: re.Match[str]) -> str:
    number = digits[0].lstrip("0")
    return f"0{chr(len(number))}{number}"


@functools.lru_cache(64)
def _folder_by_value(folder: str) -> str:
    return _DIGITS.sub(_by_value, folder)


def natural_key(name: str) -> str:
    """Return what sorts names as text, but the numbers in them by value: emb_2 before emb_10."""
    folder, slash, base = name.rpartition("/")
    return f"{_folder_by_value(folder)}{slash}{_DIGITS.sub(_by_value, base)}\0{name}\0"


def unescaped(name: str) -> str:
    """Undo `printable`, by which a store or a table names a file whose name is not UTF-8."""
    return _ESCAPE.sub(lambda match: os.fsdecode(bytes.fromhex(match[1])), name)
