"""Phrases that several checks share."""

import shlex
from collections.abc import Iterable

from vllm_preflight.plugin import Target

RESTORE = "Restore it from the model that this one was made from."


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


def is_or_are(count: int) -> str:
    return "is" if count == 1 else "are"


def not_yet(subject: str, first: str) -> str:
    return f"{subject} does not exist before vLLM {first}."


def removed(subject: str, last: str) -> str:
    return f"{subject} was removed after vLLM {last}."


def upgrade_to(first: str, more: str = "") -> str:
    return f"Upgrade to vLLM {first} or later{more}."


def gpu_name(target: Target) -> str:
    return target.visible_devices()[0].name or "GPU"
