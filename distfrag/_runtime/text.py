"""Turning the bytes of a user's text file into text."""

from charset_normalizer import from_bytes

from distfrag._runtime.errors import InputError

_ENCODINGS = ["utf_16", "utf_8", "cp1252"]  # The first that fits wins. UTF-16 fits only with its mark.


def decode_text(data: bytes, name: str) -> str:
    """Return the text without its byte order mark. `name` is the file's, for the error."""
    # Paths and settings are not prose, so no reading is rejected or ranked by how it looks.
    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=1000, preemptive_behaviour=False)
    if not matches:
        raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return str(min(matches, key=lambda match: _ENCODINGS.index(match.encoding)))
