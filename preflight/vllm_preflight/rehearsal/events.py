"""Turn the events that the rehearsal's process prints into one outcome for each launch."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from vllm_preflight.rehearsal.outcome import Rehearsal, position

Progress = Callable[[str], None]


class Ranks:
    """The ranks of one launch, which run side by side."""

    def __init__(self) -> None:
        self.expected = 1
        self.stages = {0: "import"}
        self.results: list[Rehearsal] = []

    def outcome(self, seconds: int) -> Rehearsal:
        if len(self.results) >= self.expected:
            return joined(self.results)
        fault = f"vLLM's process died, or took more than {seconds} s"
        lost = Rehearsal(min(self.stages.values(), key=position), fault=fault)
        return joined([*self.results, lost])


def outcomes(lines: Iterable[bytes], progress: Progress, seconds: int) -> Iterator[Rehearsal]:
    """One for each launch that ended, and then one that stands for all that did not."""
    ranks = Ranks()
    for event in events(lines):
        if "ranks" in event:
            ranks.expected = event["ranks"]
        elif "stage" in event:
            number = event.get("rank", 0)
            ranks.stages[number] = event["stage"]
            if number == 0:  # the last rank leaves out a stage, and so runs ahead
                progress(event["stage"])
        elif "result" in event:
            ranks.results.append(Rehearsal(**event["result"]))
        elif "ended" in event:
            yield ranks.outcome(seconds)
            ranks = Ranks()
    yield ranks.outcome(seconds)


def events(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    for line in lines:
        try:
            yield dict(json.loads(line))
        except (ValueError, TypeError):
            continue  # a site hook may print before the output is redirected


def joined(ranks: list[Rehearsal]) -> Rehearsal:
    """The first refusal of any rank or, with none, as far as all of them came."""
    worst = min(ranks, key=lambda rank: (not rank.error, position(rank.stage)))
    sizes = [rank.weight_bytes for rank in ranks if rank.weight_bytes is not None]
    unfilled = dict.fromkeys(name for rank in ranks for name in rank.unfilled)
    return worst._replace(
        weight_bytes=max(sizes) if len(sizes) == len(ranks) else None,
        unfilled=tuple(unfilled),
    )
