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
        return position(self.stage) > position(stage)


def position(stage: str) -> int:
    return list(STAGES).index(stage)
