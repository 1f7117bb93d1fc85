"""What a rehearsal is asked for, and how far it came."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

STAGES = {
    "import": "importing vLLM",
    "arguments": "parsing the flags",
    "config": "building its config",
    "tokenizer": "loading the tokenizer",
    "groups": "forming its process groups",
    "multimodal": "sizing the multimodal budget",
    "build": "building the model",
    "weights": "loading the weights",
    "done": "",
}


class Deep(NamedTuple):
    python: str | None
    progress: Callable[[str], None]
    """Called with each stage as it begins."""


class Rehearsal(NamedTuple):
    stage: str
    """The stage that it stopped in, or "done"."""
    error: str | None = None
    """vLLM's own, if it refused the launch."""
    fault: str | None = None
    """Why the simulation could go no further."""
    place: str | None = None
    weight_bytes: int | None = None
    quantized: bool = False
    unfilled: Sequence[str] = ()
    """Each parameter that no tensor reached."""

    @property
    def doing(self) -> str:
        return STAGES[self.stage]

    def passed(self, stage: str) -> bool:
        return list(STAGES).index(self.stage) > list(STAGES).index(stage)


def joined(ranks: list[Rehearsal]) -> Rehearsal:
    """The first refusal of any rank or, with none, as far as all of them came."""
    worst = min(ranks, key=lambda rank: (not rank.error, list(STAGES).index(rank.stage)))
    sizes = [rank.weight_bytes for rank in ranks if rank.weight_bytes is not None]
    unfilled = dict.fromkeys(name for rank in ranks for name in rank.unfilled)
    return worst._replace(
        weight_bytes=max(sizes) if len(sizes) == len(ranks) else None,
        unfilled=tuple(unfilled),
    )
