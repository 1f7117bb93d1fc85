"""Phrases that several checks share."""

import shlex
from collections.abc import Iterable


def some(items: Iterable[object], most: int = 3, last: str = "and") -> str:
    """A list in a sentence: "a, b and c", or "a, b, c and 5 more"."""
    words = [str(item) for item in items]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def either(items: Iterable[object]) -> str:
    return some(items, most=12, last="or")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(text: object) -> str:
    """Text from a model, fit to stand in a suggested command."""
    return shlex.quote(str(text))


def gib(size: float) -> str:
    return f"{size / (1 << 30):.1f} GiB"
