"""The errors that a user can cure. The command line prints them as one line and exits with 2.

A message names an option in backticks as Python spells it, such as `n_clusters` or `overwrite=True`.
The command line shows its flag instead.
"""

import re
from collections.abc import Callable

_OPTION = re.compile(r"`(\w+)(?:=([^`]+))?`")

NEEDS_WSL = "distfrag does not run on Windows itself; install it in WSL, the Windows Subsystem for Linux"


class InputError(ValueError):
    """Bad data or a bad setting. The message names the cause and the cure."""


class StoreError(InputError):
    """A store that is damaged, unfinished, in use, of the wrong kind or made for other work."""


def respell(message: str, spell: Callable[[str, str | None], str | None]) -> str:
    """Replace each option in a message by ``spell(name, value)``, unless that is None."""
    return _OPTION.sub(lambda match: spell(match[1], match[2]) or match[0], message)
