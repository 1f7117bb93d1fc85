"""Tell vLLM's refusal of a launch from a fault of the simulation. A doubt is a fault."""

import os
import re
import traceback
from typing import Any

HERE = os.path.dirname(__file__)
SIMULATED = re.compile(
    r"StandIn|\b(?i:meta|fake|nvml\w*|triton|offline\w*)\b|CUDA (error|driver|GPUs)|NVIDIA driver"
    r"|libcu|undefined symbol|\.so\b|_OpNamespace|_C\b|failed to be inspected|LocalEntryNotFound"
    r"|couldn't connect|MemoryError|No space left|(attention|MoE) backend|find a kernel"
)
ABOUT_SHAPES = re.compile(
    r"exceeds dimension size|must match the (existing )?size|size mismatch|broadcast"
)
PYDANTIC_ECHO = re.compile(r"(?s)\[type=\w+, input_value=.*")
# Stages that run nothing of the launch's own.
SETTING_UP = ("import", "groups")
LONGEST_MESSAGE = 600


class OutOfReach(Exception):
    """Something that the rehearsal does not do."""


def chain(error: BaseException | None) -> list[BaseException]:
    found: list[BaseException] = []
    while error and error not in found:
        found.append(error)
        error = error.__cause__ or error.__context__
    return found


def describe(error: BaseException, stage: str, model: str) -> dict[str, Any]:
    while error.__cause__ and not isinstance(error, OutOfReach):
        error = error.__cause__
    frames = traceback.extract_tb(error.__traceback__)
    raiser = next(filter(is_vllms, reversed(frames)), None)
    fault = (
        stage in SETTING_UP
        or raiser is None
        or raised_by_simulation(error, frames[-1])
        or speaks_of_simulation(error, model)
    )
    return {"fault" if fault else "error": message(error), "place": raiser and place(raiser)}


def is_vllms(frame: traceback.FrameSummary) -> bool:
    """In vLLM, or in a library that it called other than torch."""
    return not frame.filename.startswith(HERE) and "/torch/" not in frame.filename


def raised_by_simulation(error: BaseException, innermost: traceback.FrameSummary) -> bool:
    if "/torch/" in innermost.filename or innermost.name == "__torch_function__":
        return not isinstance(error, AttributeError) and not ABOUT_SHAPES.search(words(error))
    # Our code stands in for the parser's exit, and for the reader of shards.
    on_vllms_behalf = isinstance(error, SystemExit) or type(error).__name__ == "SafetensorError"
    return innermost.filename.startswith(HERE) and not on_vllms_behalf


def speaks_of_simulation(error: BaseException, model: str) -> bool:
    told = " ".join(f"{type(one).__name__} {one}" for one in chain(error))
    return bool(SIMULATED.search(PYDANTIC_ECHO.sub("", told.replace(model, ""))))


def words(error: BaseException) -> str:
    return " ".join(PYDANTIC_ECHO.sub("", str(error)).split())


def message(error: BaseException) -> str:
    text = words(error)
    if len(text) > LONGEST_MESSAGE:
        # Between words: half of a secret would not be recognised, and so not masked.
        text = text[: LONGEST_MESSAGE + 1].rpartition(" ")[0] + " ..."
    if isinstance(error, (OutOfReach, SystemExit)):
        return text
    return f"{type(error).__name__}: {text}".rstrip(": ")


def place(frame: traceback.FrameSummary) -> str:
    return f"{frame.filename.rpartition('-packages/')[2]}:{frame.lineno} in {frame.name}"
