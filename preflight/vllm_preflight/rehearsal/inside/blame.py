"""Tell vLLM's refusal of a launch from a fault of the simulation. A doubt is a fault."""

import os
import re
import traceback
from typing import Any

HERE = os.path.dirname(__file__)
SIMULATED = re.compile(
    r"StandIn|\b(?i:meta|fake|nvml\w*|triton|offline\w*)\b|CUDA (error|driver|GPUs)|NVIDIA driver"
    r"|libcu"
    r"|undefined symbol|\.so\b|_OpNamespace|_C\b|failed to be inspected|LocalEntryNotFound"
    r"|couldn't connect|MemoryError|No space left|(attention|MoE) backend|find a kernel"
)
ABOUT_SHAPES = re.compile(
    r"exceeds dimension size|must match the (existing )?size|size mismatch|broadcast"
)
PYDANTIC_ECHO = re.compile(r"(?s)\[type=\w+, input_value=.*")
# Stages that run nothing of the launch's own.
SETTING_UP = ("import", "groups")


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
    foreign = [frame for frame in frames if not frame.filename.startswith(HERE)]
    last = next((f for f in reversed(foreign) if "/torch/" not in f.filename), None)
    text = " ".join(PYDANTIC_ECHO.sub("", str(error)).split())
    told = " ".join(f"{type(one).__name__} {one}" for one in chain(error))
    told = told.replace(model, "")
    in_torch = bool(frames) and (
        "/torch/" in frames[-1].filename or frames[-1].name == "__torch_function__"
    )
    in_ours = bool(frames) and frames[-1].filename.startswith(HERE) and not in_torch
    refusal = isinstance(error, SystemExit) or type(error).__name__ == "SafetensorError"
    fault = (
        stage in SETTING_UP
        or last is None
        or (in_ours and not refusal)
        or (in_torch and not ABOUT_SHAPES.search(text) and not isinstance(error, AttributeError))
        or bool(SIMULATED.search(PYDANTIC_ECHO.sub("", told)))
    )
    plain = isinstance(error, (OutOfReach, SystemExit))
    return {
        "fault" if fault else "error": text[:600]
        if plain
        else f"{type(error).__name__}: {text[:600]}".rstrip(": "),
        "place": last
        and f"{last.filename.rpartition('-packages/')[2]}:{last.lineno} in {last.name}",
    }
