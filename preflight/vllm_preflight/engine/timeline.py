"""Work out facts and checks over consecutive releases, once for each stretch that agrees."""

from collections.abc import Callable, Sequence
from typing import Any

from vllm_preflight.catalog.release import Release
from vllm_preflight.engine.facts import FACTS
from vllm_preflight.engine.session import Session
from vllm_preflight.errors import InputError, Irrelevant, Unknown
from vllm_preflight.launch.launch import Launch
from vllm_preflight.rules import Needs, needs_of

Stretch = tuple[Any, int]
"""A value, or the exception in its place, and the first release on which it may differ."""
NEEDS = {name: needs_of(function) for name, function in FACTS.items()}


class Timeline:
    """Releases go by their position in the list."""

    def __init__(self, session: Session, releases: Sequence[Release]) -> None:
        self.releases = releases
        self._known: dict[str, dict[int, Stretch]] = {name: {} for name in FACTS}
        self._known["session"] = dict.fromkeys(range(len(releases)), (session, len(releases)))

    def fact(self, name: str, at: int) -> Stretch:
        if name not in self._known:
            listed = ", ".join(["vllm", *FACTS])
            misnamed = TypeError(f"there is no fact {name!r}; the facts are {listed}")
            return misnamed, len(self.releases)
        known = self._known[name]
        if at not in known:
            value, end = self.call(FACTS[name], NEEDS[name], at)
            if end < len(self.releases):
                following, further = self.fact(name, end)
                if same(value, following):
                    value, end = following, further
            known.update(dict.fromkeys(range(at, end), (value, end)))
        return known[at]

    def call(self, function: Callable[..., Any], needs: Needs, at: int) -> Stretch:
        """Call a function with the facts that it needs. The first that is lacking is its answer."""
        arguments, end, vllm = [], len(self.releases), None
        for name, optional in needs:
            if name == "vllm":
                arguments.append(vllm := self.releases[at].unasked())
                continue
            value, until = self.fact(name, at)
            end = min(end, until)
            if isinstance(value, Exception):
                if not (optional and isinstance(value, (Unknown, Irrelevant))):
                    return value, end
                value = None
            arguments.append(value)
        try:
            answer = function(*arguments)
        except InputError:
            raise
        except Exception as error:
            answer = error
        return answer, min(end, at + vllm.reach) if vllm else end


def same(one: object, other: object) -> bool:
    if isinstance(one, Exception):
        return type(one) is type(other) and str(one) == str(other)
    if isinstance(one, Launch):
        return isinstance(other, Launch) and one.same_as(other)
    return one == other
