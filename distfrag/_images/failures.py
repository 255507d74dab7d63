"""Telling a bad file from a passing fault, and naming it."""

import errno
import os

from distfrag._errors import InputError
from distfrag._images.formats import describe_failure

HOLES = "it has NaN, infinite or nodata pixels"
HOLES_CURE = "pass --nodata drop to leave out the patches that touch them, or --nodata VALUE to fill them"
_LASTING = frozenset({errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ELOOP, errno.EINVAL, errno.EOVERFLOW})


class BadFileError(InputError):
    """A file whose content stops the run, however often it is tried."""


def printable(name: str) -> str:
    """Return a file name with any bytes that are not UTF-8 written as escapes."""
    return name if name.isascii() else os.fsencode(name).decode("utf-8", "backslashreplace")


def reason_for(error: Exception, name: str) -> str:
    """Say why a file is bad. A fault of the machine or the network is no reason to skip, and is raised."""
    if isinstance(error, MemoryError):
        raise error
    if isinstance(error, OSError) and error.errno is not None and error.errno not in _LASTING:
        raise OSError(error.errno, error.strerror, name) from error
    return describe_failure(error)


def bad_file(name: str, reason: str, others: int = 0) -> BadFileError:
    cure = HOLES_CURE if reason == HOLES else "repair or remove it, or pass --on-error skip"
    names_own_cure = "; " in reason and "--" in reason  # The file is sound, and an option must change.
    advice = "" if names_own_cure else f"; {cure}"
    more = f" ({others:,} more cannot be read either; --dry-run lists them)" if others else ""
    return BadFileError(f"cannot read {printable(name)}: {reason}{advice}{more}")
