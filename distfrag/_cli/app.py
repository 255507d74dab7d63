"""The `distfrag` command: its subcommands, signals and exit codes."""

import ctypes
import gc
import os
import signal
import sys
from typing import Annotated

import typer

from distfrag._cli.parsing import COMMANDS, as_command
from distfrag._runtime.errors import NEEDS_WSL, InputError
from distfrag._version import __version__

_M_ARENA_MAX = -8  # From malloc.h.

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for _name, _function in COMMANDS.items():
    app.command(_name)(as_command(_function))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"distfrag {__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find the structure in image collections: motifs, segments, odd images, copies and clusters."""


class _Stopped(BaseException):
    """A signal asked us to stop. Not an Exception, so that nothing retries or swallows it."""


def _stop(number: int, _: object) -> None:
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_DFL)  # A second signal ends the process at once.
    raise _Stopped(signal.Signals(number).name)


def _raise_again(unraisable: "sys.UnraisableHookArgs") -> None:
    """A stop raised inside a finaliser or a C callback is swallowed, so send it again in a moment."""
    if not isinstance(unraisable.exc_value, _Stopped):
        sys.__unraisablehook__(unraisable)
        return
    number = signal.Signals[str(unraisable.exc_value)]
    signal.signal(signal.SIGALRM, lambda *_: _stop(number, None))
    signal.setitimer(signal.ITIMER_REAL, 0.05)


def _fail(message: object, code: int) -> None:
    print("error:", " ".join(str(message).splitlines()), file=sys.stderr, flush=True)
    sys.exit(code)


def _share_one_heap_under_ulimit() -> None:
    """glibc gives each thread a heap, and `ulimit -d` and `-v` count each at the most that it ever held."""
    import resource  # Not at the top, since Windows lacks it and should be told so.

    caps = (resource.RLIMIT_DATA, resource.RLIMIT_AS)
    is_capped = any(resource.getrlimit(cap)[0] != resource.RLIM_INFINITY for cap in caps)
    if is_capped and sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)


def main() -> None:
    """Exit with 0 when done, 2 on bad usage or input, and 1 on anything else."""
    if sys.platform == "win32":
        _fail(NEEDS_WSL, 2)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        signal.signal(signal.SIGHUP, _stop)
    sys.unraisablehook = _raise_again
    _share_one_heap_under_ulimit()
    if "numpy" not in sys.modules:  # Importing the libraries makes many objects, and no garbage.
        gc.disable()
    try:
        app(prog_name="distfrag")
    except InputError as error:
        _fail(error, 2)
    except (OSError, MemoryError) as error:
        cause = f"out of memory ({error}); set --memory" if isinstance(error, MemoryError) else error
        _fail(f"{cause}; finished work is saved, and the same command resumes it", 1)
    except _Stopped as stopped:
        print(f"stopped by {stopped}; the same command resumes from here", file=sys.stderr, flush=True)
        os._exit(1)  # Do not wait for threads that are still inside a kernel.
