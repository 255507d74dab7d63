"""Keeps the error of one TLS connection from closing others (CPython issue 148594).

With a recent OpenSSL, Python leaves a broken pipe in the thread's queue of errors. The next read of a
healthy connection then fails with it, so one peer that leaves would take other workers along.
"""

import contextlib
import ssl
from typing import Any


def error_clearer() -> Any:
    """Return a Dask plugin whose `setup` mends a process. It travels by value, so needs no distfrag there."""
    from distributed import WorkerPlugin

    class ErrorClearer(WorkerPlugin):
        name, idempotent = "distfrag-tls-errors", True

        def setup(self, worker: Any = None) -> None:
            from tornado.iostream import SSLIOStream

            close = SSLIOStream.close
            if hasattr(close, "clears_errors"):
                return
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

            def close_and_clear(*arguments: Any, **options: Any) -> None:
                # Python has no call that empties the queue, but it does so when it refuses a cipher.
                with contextlib.suppress(ssl.SSLError):
                    context.set_ciphers("no such cipher")
                close(*arguments, **options)

            close_and_clear.clears_errors = True  # type: ignore[attr-defined]
            SSLIOStream.close = close_and_clear  # type: ignore[method-assign]

    return ErrorClearer()
