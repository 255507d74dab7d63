"""What the name of a file says of it, and the paths that a pattern stands for."""

import fnmatch
import glob
import os
from collections.abc import Iterable, Iterator

from distfrag._runtime.errors import InputError
from distfrag._runtime.stores.folder import Location

# A file with one of these suffixes is meant to be an image, so it is a bad file if it is none.
IMAGE_SUFFIXES = frozenset(
    {"png", "apng", "jpg", "jpeg", "jpe", "jfif", "webp", "bmp", "gif", "tif", "tiff", "btf", "npy", "npz"}
    | {"jp2", "j2k", "avif", "pbm", "pgm", "ppm", "pnm", "svs", "ndpi", "qptiff"}
)
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tbz2", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz")
LIST_SUFFIXES = frozenset({"txt", "text", "lst", "list", "csv", "tsv"})
# Overviews, masks and previews look like TIFF or JPEG inside, but are not the picture.
LOOKALIKE_SUFFIXES = frozenset({"ovr", "msk", "thm"})
_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "#recycle"})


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


def is_hidden(base: str) -> bool:
    return (base.startswith(".") and base not in (".", "..")) or base in _SYSTEM_FOLDERS


def absolute(path: str) -> str:
    if ".." in path.split("/"):  # abspath would cancel it against a symbolic link.
        folder, base = os.path.split(path)
        path = os.path.join(os.path.realpath(folder), base)
    return os.path.abspath(path)


def expand(pattern: str) -> Iterator[str]:
    """Like glob, whose ** never ends on links that loop."""
    before, stars, after = pattern.partition("**/")
    if not stars:
        yield from glob.iglob(pattern)
        return
    seen = set()
    for root in glob.glob(before or "./"):
        for folder, children, files in os.walk(root, followlinks=True):
            real = os.path.realpath(folder)
            children[:] = [] if real in seen else sorted(c for c in children if not is_hidden(c))
            if real in seen:
                continue
            seen.add(real)
            if "/" in after:
                yield from expand(os.path.join(glob.escape(folder), after))
            else:
                yield from (os.path.join(folder, n) for n in fnmatch.filter(files + children, after or "*"))
