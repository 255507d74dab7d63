"""Numbers, names and lists in a few words."""

from collections.abc import Mapping

LISTED = 5  # Of a longer list, only so many are spelled out.


def shorten(text: str, length: int = 1000) -> str:
    return text if len(text) <= length else f"{text[: length // 2]}\u2026{text[-length // 2 :]}"


def brief(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    if isinstance(value, Mapping):
        return brief([f"{name} {brief(each)}" for name, each in value.items()])
    if isinstance(value, list | tuple):
        more = [f"and {len(value) - LISTED:,} more"] if len(value) > LISTED else []
        separator = "; " if any(isinstance(each, Mapping) for each in value) else ", "
        return shorten(separator.join([*map(brief, value[:LISTED]), *more])) or "none"
    return "none" if value is None else shorten(str(value))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
