"""The errors that a user can cure. The command line prints them as one line and exits with 2."""


class InputError(ValueError):
    """Bad data or a bad setting. The message names the cause and the cure."""


class StoreError(InputError):
    """A store that is damaged, unfinished, in use, of the wrong kind or made for other work."""
