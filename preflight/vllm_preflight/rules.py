"""What a check is, and what it yields."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from vllm_preflight.launch.edit import Mend

AREAS = (
    "files", "weights", "architecture", "parallel", "quantization", "length", "multimodal",
    "pooling", "flags", "lora", "speculative", "connector", "packages", "device", "host", "memory",
    "rehearsal",
)  # fmt: skip
ID = re.compile(r"[a-z][a-z0-9-]*\.[a-z0-9][a-z0-9-]*")
Severity = Literal["error", "warning", "note"]
Outcome = Literal["refuses", "garbage"]


class Problem(NamedTuple):
    """What a check found on one release. The runner makes findings of these."""

    severity: Severity
    message: str
    fix: str
    predicts: str | None = None
    where: str | None = None
    outcome: Outcome | None = None
    mends: Sequence[Mend] = ()


def error(
    message: str,
    fix: str,
    *,
    predicts: str | None = None,
    where: str | None = None,
    mends: Sequence[Mend] = (),
) -> Problem:
    """The launch will not start.

    `predicts` is the error that vLLM would print, and `mends` are changes of flags to try for the
    corrected command, best first.
    """
    return Problem("error", message, fix, predicts, where, None, mends)


def warning(
    message: str,
    fix: str,
    *,
    predicts: str | None = None,
    where: str | None = None,
    mends: Sequence[Mend] = (),
) -> Problem:
    """The launch may not start, or may misbehave."""
    return Problem("warning", message, fix, predicts, where, None, mends)


def note(message: str, fix: str, *, where: str | None = None) -> Problem:
    """Worth knowing, and harmless."""
    return Problem("note", message, fix, None, where)


def unloaded(
    message: str, fix: str, *, noticed: bool, predicts: str | None = None, where: str | None = None
) -> Problem:
    """An error for weights that are never loaded: vLLM stops if it notices, or serves garbage."""
    return Problem(
        "error",
        message,
        fix,
        predicts if noticed else None,
        where,
        "refuses" if noticed else "garbage",
    )


Function = Callable[..., Iterable[Problem]]
Needs = tuple[tuple[str, bool], ...]
"""Each fact that a function names, and whether it can do without."""


def needs_of(function: Callable[..., object]) -> Needs:
    plain = getattr(function, "__wrapped__", function)
    names = plain.__code__.co_varnames[: plain.__code__.co_argcount]
    required = len(names) - len(plain.__defaults__ or ())
    return tuple((name, place >= required) for place, name in enumerate(names))


class Rule:
    def __init__(
        self,
        id: str,
        function: Function,
        since: str | None,
        before: str | None,
        lists: str | None,
        signatures: Sequence[str] = (),
    ) -> None:
        if not ID.fullmatch(id):
            raise ValueError(f"a check's id is area.name in lower case, not {id!r}")
        self.id, self.function = id, function
        self.since, self.before, self.lists = since, before, lists
        self.signatures = (signatures,) if isinstance(signatures, str) else tuple(signatures)
        self.area = id.partition(".")[0]
        self.needs = needs_of(function)

    @property
    def page(self) -> str:
        import inspect

        return inspect.cleandoc(self.function.__doc__ or "This check has no page.")


def rule(
    id: str,
    *,
    since: str | None = None,
    before: str | None = None,
    lists: str | None = None,
    signatures: Sequence[str] = (),
) -> Callable[[Function], Rule]:
    """Make a check of a function whose parameters name the facts that it needs.

    A fact that cannot be had skips the check, unless its parameter has a default: it is then None.
    It runs on vLLM releases from `since` up to, but not including, `before`. `lists` names the
    catalog table whose silence its errors rest on: they become warnings where that table may be
    incomplete, as it is beside a vLLM plugin. `signatures` are regular expressions for the errors
    that it predicts, by which `explain` knows them in a log.
    """
    return lambda function: Rule(id, function, since, before, lists, signatures)
