"""Search for the smallest change of flags with which a launch passes every check."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from vllm_preflight.launch.argv import Item
from vllm_preflight.launch.edit import changed
from vllm_preflight.runner import Found

MOST_TRIALS = 60
Judge = Callable[[list[Item]], tuple[list[Item], Sequence[Found]]]
"""Gives the flags as the parser now reads them, since a respelled one sets another keyword."""


class Suggestion(NamedTuple):
    items: list[Item]
    gives_up: tuple[str, ...] = ()


def obstacles(found: Sequence[Found], tolerated: set[str]) -> list[Found]:
    """Errors, and the warnings that a change has brought in or that concern memory."""
    return [
        one
        for one in found
        if one.finding.severity == "error"
        or (one.finding.severity == "warning" and one.finding.check not in tolerated)
    ]


def search(start: list[Item], found: Sequence[Found], judge: Judge) -> Suggestion | None:
    """Breadth first, so that fewer changes win; among equals, the mend that is listed first."""
    tolerated = {
        one.finding.check
        for one in found
        if one.finding.severity == "warning" and not one.finding.check.startswith("memory.")
    }
    pending = deque([(Suggestion(start), obstacles(found, tolerated))])
    tried = {tuple(start)}
    while pending:
        so_far, left = pending.popleft()
        if not all(one.mends for one in left):
            continue
        for mend in left[0].mends:
            items = changed(so_far.items, mend.changes)
            if tuple(items) in tried:
                continue
            if len(tried) > MOST_TRIALS:
                return None
            tried.add(tuple(items))
            costs = (*so_far.gives_up, mend.gives_up) if mend.gives_up else so_far.gives_up
            items, found = judge(items)
            if not (remaining := obstacles(found, tolerated)):
                return Suggestion(items, costs)
            pending.append((Suggestion(items, costs), remaining))
    return None
