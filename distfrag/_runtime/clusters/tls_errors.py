"""Keeps the error of one TLS connection from closing others (CPython issue 148594).

With a recent OpenSSL, Python leaves a broken pipe in the thread's queue of errors. The next read of a
healthy connection then fails with it, so one peer that leaves would take other workers along.
"""

import contextlib
import ssl
from typing import Any


def dask_setup(server: object = None) -> None:
    """Mend this process. Under this name, `dask scheduler` and `dask worker` call it with `--preload`."""
    from tornado.iostream import SSLIOStream

    close = SSLIOStream.close
    if close.__module__ == __name__:
        return
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def close_and_clear(*arguments: Any, **options: Any) -> None:
        # Python has no call that empties the queue, but it does so when it refuses a cipher.
        with contextlib.suppress(ssl.SSLError):
            context.set_ciphers("no such cipher")
        close(*arguments, **options)

    SSLIOStream.close = close_and_clear  # type: ignore[method-assign]
