"""Why a file cannot be read, and telling that from a passing fault of the machine or the network."""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from distfrag._runtime.errors import InputError

_ACCESS = frozenset({errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EISDIR, errno.ELOOP})
_LASTING = _ACCESS | {errno.EINVAL, errno.EOVERFLOW}  # A damaged offset gives these.


class Failure(NamedTuple):
    """`kind` is one of the words in docs/inputs.md. Only a sound file has a `cure` of its own."""

    kind: str
    reason: str
    cure: str = ""

    def __str__(self) -> str:
        return f"{self.reason}; {self.cure}" if self.cure else self.reason


HOLES = Failure(
    "nodata",
    "it has NaN, infinite or nodata pixels",
    "pass `nodata='drop'` to leave out the patches that touch them, or `nodata=VALUE` to fill them",
)


class UnreadableError(Exception):
    """What a reader raises when it knows why it cannot go on. It does not know the file's name."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


class BadFileError(InputError):
    """A file whose content stops the run, however often it is tried."""


def damaged(reason: str = "the file is truncated", cure: str = "") -> UnreadableError:
    return UnreadableError(Failure("damaged", reason, cure))


def unsupported(reason: str, cure: str) -> UnreadableError:
    return UnreadableError(Failure("unsupported", reason, cure))


def needs_option(reason: str, cure: str) -> UnreadableError:
    return UnreadableError(Failure("option", reason, cure))


def not_an_image(reason: str, cure: str = "") -> UnreadableError:
    return UnreadableError(Failure("no_image", reason, cure))


def no_such_array(name: str, names: Sequence[str]) -> UnreadableError:
    return needs_option(f"it has no array {name}", f"name one of {', '.join(names[:20])}")


def printable(name: str) -> str:
    """Return a file name with any bytes that are not UTF-8 written as escapes."""
    return name if name.isascii() else os.fsencode(name).decode("utf-8", "backslashreplace")


def reason_for(error: Exception, name: str) -> Failure:
    """Say why a file is bad. A fault of the machine or the network is no reason to skip, and is raised."""
    cause: BaseException | None = error
    while cause is not None:  # Libraries wrap such a fault in an error of their own.
        if isinstance(cause, MemoryError):
            raise cause
        if isinstance(cause, OSError) and cause.errno and cause.errno not in _LASTING:
            raise OSError(cause.errno, cause.strerror, name) from None
        cause = cause.__cause__ or cause.__context__
    if isinstance(error, UnreadableError):
        return error.failure
    if isinstance(error, OSError) and error.strerror and error.errno in _ACCESS:
        return Failure("no_access" if error.errno == errno.EACCES else "missing", error.strerror.lower())
    text = " ".join(str(error).split()).rstrip(".") or type(error).__name__
    if isinstance(error, NotImplementedError | ImportError):
        return Failure("unsupported", f"its decoder lacks a feature ({text})", "convert it to TIFF or PNG")
    return Failure("undecodable", f"it is truncated, damaged or of a kind that its decoder lacks ({text})")


def bad_file(name: str, failure: Failure, others: int = 0, *, can_skip: bool = True) -> BadFileError:
    more = f" ({others:,} more cannot be read either; `dry_run=True` lists them)" if others else ""
    action = {"damaged": "repair or remove it", "undecodable": "replace or convert it"}.get(failure.kind)
    cure = failure.cure or (action or "leave it out") + (", or pass `on_error='skip'`" if can_skip else "")
    return BadFileError(f"cannot read {printable(name)}: {failure.reason}; {cure}{more}")


@contextmanager
def blaming(name: str, *, can_skip: bool = True) -> Iterator[None]:
    """Name the file in an error of its decoder, which may be of any kind."""
    try:
        yield
    except BadFileError:
        raise
    except Exception as error:
        raise bad_file(name, reason_for(error, name), can_skip=can_skip) from None
